"""An ablation of the teacher: the ensemble is reweighted without each member in turn."""

import time
from dataclasses import replace
from functools import cache, partial

import lightgbm
import numpy as np
import torch
from scipy.special import rel_entr
from sklearn.metrics import r2_score, roc_auc_score

import harness
import suite
import synthetic
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.teacher.ensemble import KINDS, Ensemble, make_folds
from invase_training.preparation import build_dataset

SYNTHETIC = [("syn1", 100), ("syn3", 100), ("syn5", 100), ("four_rules", 11)]
SYNTHETIC += [("combined_switch", 11)]
ROWS = 10_000
WHOLE = "all"


def predictions(frame, labels, task, test):
    """Predictions of the whole teacher and without each member, and the whole one's CPU time."""
    text = list(frame.select_dtypes("category"))
    request = Request(frame.assign(label=labels), "label", task=task, categorical=text)
    dataset = build_dataset(request, Settings())
    table, target = dataset.table, dataset.target
    cells = test.astype(object).where(test.notna(), None)
    batch = Batch([cells[feature.name].tolist() for feature in dataset.features])
    codes = torch.from_numpy(TableEncoder(dataset.features).encode(batch, Warnings()).codes)

    torch.manual_seed(0)
    start = time.process_time()
    trials = {name: kind(table, make_folds(table)) for name, kind in KINDS.items()}
    trials = {name: replace(trial, finish=cache(trial.finish)) for name, trial in trials.items()}
    teachers = {WHOLE: Ensemble(table, trials)}
    seconds = time.process_time() - start
    for name in trials:
        teachers[name] = Ensemble(table, {n: t for n, t in trials.items() if n != name})

    def outputs(teacher):
        predicted = teacher(codes).double().numpy()
        if task == "regression":
            return target.centre + target.scale * predicted[:, 0]
        return predicted[:, np.argsort([int(label) for label in target.classes])]

    return {name: outputs(teacher) for name, teacher in teachers.items()}, seconds


def score(labels, predicted):
    if predicted.ndim == 1:
        return r2_score(labels, predicted)
    return np.mean(
        [roc_auc_score(labels == label, predicted[:, label]) for label in np.unique(labels)]
    )


def real(data, name, _):
    table = suite.load(data, name)
    outputs, seconds = predictions(table.frame, table.labels, table.task, table.test)
    is_regression = table.task == "regression"
    peer = (lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier)(
        **harness.LIGHTGBM
    )
    peer.fit(table.frame, table.labels)
    bar = score(
        table.test_labels, (peer.predict if is_regression else peer.predict_proba)(table.test)
    )
    leads = {part: score(table.test_labels, predicted) - bar for part, predicted in outputs.items()}
    return leads | {"seconds": seconds}


def synthetic_job(name, dimensions, _):
    sample, test = (synthetic.generate(name, ROWS, dimensions, seed) for seed in (1, 2))
    outputs, _ = predictions(sample.frame, sample.labels, "classification", test.frame)
    truth = np.column_stack([1 - test.ideal, test.ideal])
    return {
        part: rel_entr(truth, predicted.clip(1e-7)).sum(1).mean()
        for part, predicted in outputs.items()
    }


def main():
    arguments = harness.argument_parser(__doc__).parse_args()
    torch.set_num_threads(1)
    jobs = {f"teacher-{name}": partial(real, arguments.data, name) for name in suite.DEVELOPMENT}
    tables = harness.run_jobs(jobs, arguments)
    jobs = {f"teacher-{name}": partial(synthetic_job, name, width) for name, width in SYNTHETIC}
    sets = harness.run_jobs(jobs, arguments)

    def row(part):
        leads = [result[part] for result in tables.values()]
        losses = {job: result[WHOLE] - result[part] for job, result in tables.items()}
        job = max(losses, key=losses.get)
        return [
            "All members" if part == WHOLE else f"Without the {part}",
            f"{np.mean(leads):+.4f}",
            f"{min(leads):+.4f}",
            "" if part == WHOLE else f"{losses[job]:.4f} on {job.removeprefix('teacher-')}",
            f"{np.mean([result[part] for result in sets.values()]):.4f}",
        ]

    header = ["Teacher", "Mean lead", "Least lead", "Largest loss", "Synthetic KL"]
    harness.write_table("benchmarks.md", "teacher", header, map(row, [WHOLE, *KINDS]))
    print(f"Median time to fit: {np.median([r['seconds'] for r in tables.values()]):.1f} CPU s")


if __name__ == "__main__":
    main()
