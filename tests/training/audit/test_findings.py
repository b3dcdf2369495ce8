import torch

from invase_service import Explainer
from invase_service.files.source import ReadOptions
from invase_training.core.settings import Settings
from invase_training.tables import table_training as run
from invase_training.tables.methods.imitation import imitate, student
from invase_training.tables.methods.trained import Trained
from invase_training.tables.reading.request import TableRequest, build_dataset
from tests.support import simple_frame


class Leaker(torch.nn.Module):
    """Shows `noise` when the answer is yes and `colour` when it is no, and never `signal`."""

    def __init__(self, baseline):
        super().__init__()
        self.baseline = baseline

    def forward(self, codes):
        output = self.baseline(codes)
        yes = (output[:, 1] > output[:, 0]).float()
        return torch.stack([0 * yes, yes, 1 - yes], 1)


def train_in_league(problem, _):
    baseline, predictor = (student(problem, problem.all_columns) for _ in range(2))
    imitate(baseline, problem.outcome, problem.codes, problem.targets, lambda _: None, 25)
    baseline.freeze()
    selector = Leaker(baseline)
    masks = selector(problem.codes)
    imitate(predictor, problem.outcome, problem.codes, problem.targets, masks.__getitem__, 25)
    predictor.freeze()
    return Trained(selector, predictor, baseline, penalty=0.01)


def test_a_selector_built_to_leak_is_caught(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setitem(run.METHODS, "staged", train_in_league)
    settings = Settings(effort=0.1)
    dataset = build_dataset(simple_frame(4000), TableRequest("y"), ReadOptions(), settings)
    metrics = Explainer.load(run.train_table(dataset, settings, tmp_path)).metrics
    assert metrics["masked"]["auroc"] > 0.75
    assert metrics["evaluated"]["auroc"] < 0.65
    assert {"leak", "unstable"} <= {finding["code"] for finding in metrics["findings"]}
