"""An ablation of the teacher: the ensemble is reweighted without each member in turn."""

from dataclasses import replace
from functools import cache, partial

import lightgbm
import numpy as np

import harness
import suite
from invase_training.methods.table.teacher.ensemble import KINDS, Ensemble, make_folds
from invase_training.nn.tabular.embedding import unpack
from scoring import score
from stages import Experiment

WHOLE = "all"


def leads(data, name, _):
    """The score of the whole teacher and without each member, less LightGBM's."""
    data = suite.load(data, name)
    is_regression = data.task == "regression"
    learner = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    peer = learner(**harness.LIGHTGBM).fit(data.frame, data.labels)
    bar = score(data, (peer.predict if is_regression else peer.predict_proba)(data.test))

    experiment = Experiment(data)
    table, codes = experiment.table, experiment.codes
    digits, columns = unpack(table.columns)
    table = replace(table, codes=digits(table.codes), columns=columns)
    trials = {name: kind(table, make_folds(table)) for name, kind in KINDS.items()}
    trials = {name: replace(trial, finish=cache(trial.finish)) for name, trial in trials.items()}
    found = {}
    for part in [WHOLE, *KINDS]:
        teacher = Ensemble(table, {name: trial for name, trial in trials.items() if name != part})
        found[part] = score(data, experiment.decoded(teacher(digits(codes)))) - bar
    return found


def main():
    arguments = harness.argument_parser(__doc__).parse_args()
    jobs = {f"teacher-{name}": partial(leads, arguments.data, name) for name in suite.DEVELOPMENT}
    tables = harness.run_jobs(jobs, arguments)

    def row(part):
        found = [result[part] for result in tables.values()]
        losses = {job: result[WHOLE] - result[part] for job, result in tables.items()}
        job = max(losses, key=losses.get)
        return [
            "All members" if part == WHOLE else f"Without the {part}",
            f"{np.mean(found):+.4f}",
            f"{min(found):+.4f}",
            "" if part == WHOLE else f"{losses[job]:.4f} on {job.removeprefix('teacher-')}",
        ]

    header = ["Teacher", "Mean lead", "Least lead", "Largest loss"]
    harness.write_table("benchmarks.md", "teacher", header, map(row, [WHOLE, *KINDS]))


if __name__ == "__main__":
    main()
