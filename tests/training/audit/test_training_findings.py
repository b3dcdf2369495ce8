import torch

from invase_service.bundle.manifest import Manifest
from invase_service.evaluation.training_findings import findings
from invase_training import train
from invase_training.methods.table import training
from invase_training.methods.table.distillation import distil, surrogate_network
from invase_training.methods.table.interfaces import Trained
from tests.support import DEMO, simple_frame


class Leaker(torch.nn.Module):
    """Shows `noise` when the answer is yes and `colour` when it is no, and never `signal`."""

    def __init__(self, baseline):
        super().__init__()
        self.baseline = baseline

    def forward(self, codes):
        output = self.baseline(codes)
        yes = (output[:, 1] > output[:, 0]).float()
        return torch.stack([0 * yes, yes, 1 - yes], 1)

    def to_onnx(self, graph, codes):
        output = graph.call(self.baseline, codes)
        yes = graph.floats(graph.op("Greater", graph.column(output, 1), graph.column(output, 0)))
        return graph.op("Concat", graph.op("Mul", yes, 0.0), yes, graph.op("Sub", 1.0, yes), axis=1)


def train_in_league(problem, _):
    baseline, predictor = (surrogate_network(problem, problem.all_columns) for _ in range(2))
    distil(baseline, problem, problem.codes, problem.targets, lambda _: None, 25)
    baseline.freeze()
    selector = Leaker(baseline)
    masks = selector(problem.codes)
    distil(predictor, problem, problem.codes, problem.targets, masks.__getitem__, 25)
    predictor.freeze()
    return Trained(selector, predictor, baseline, penalty=0.01)


def test_a_selector_built_to_leak_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(training.METHODS, "staged", train_in_league)
    metrics = train(simple_frame(4000), target="y", out=tmp_path, effort=0.1).metrics
    assert metrics["masked"]["auroc"] > 0.75
    assert metrics["evaluated"]["auroc"] < 0.65
    assert {"leak", "unstable"} <= {finding["code"] for finding in metrics["findings"]}
    report = (tmp_path / "1/report.html").read_text()
    assert "Do not rely on these explanations." in report
    assert "That figure cannot be trusted" in report


def test_a_poor_evaluator_is_no_leak_if_hidden_values_never_change_a_selection():
    metrics = Manifest.model_validate_json(next(DEMO.glob("*/manifest.json")).read_text()).metrics
    fidelity = metrics.fidelity.model_copy(update={"selected": metrics.fidelity.nothing})

    def codes(stability):
        changed = metrics.model_copy(update={"fidelity": fidelity, "stability": stability})
        return {
            finding.code for finding in findings(changed, evidence=10, single_feature_scores={})
        }

    assert codes(0.9) - codes(1.0) == {"leak"}
