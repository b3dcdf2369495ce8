"""How close are estimated SHAP values to sampled ones? Updates the docs, and can resume."""

import time
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

import suite
from harness import argument_parser, run_jobs, write_table
from invase_service.engine.warnings import Warnings
from invase_service.loading import load_model
from invase_training import train
from invase_training.methods.table import training
from reference_models import KINDS, ReferenceModel, exportable
from user_model import TIMED_ROWS, cpu_seconds, shap_values

# Each half of the reference walks from this many background rows to a row, in both orders.
ROWS, SEED_ROWS, BACKGROUND = 50, 100, 400
PEER_ROWS = {"LightGBM": 200, "forest": 50, "MLP": 5}


def sampled_values(predict, row, background, rng):
    """Interventional Shapley values by antithetic permutation sampling, without our own code."""
    starts = background[rng.choice(len(background), BACKGROUND, replace=False)]
    ranks = rng.random(starts.shape).argsort(1)
    starts, ranks = np.tile(starts, (2, 1)), np.vstack([ranks, len(row) - 1 - ranks])
    points = np.where(ranks[:, None] < np.arange(len(row) + 1)[:, None], row, starts[:, None])
    is_new = np.pad(np.diff(points, axis=1).any(2), [(0, 0), (1, 0)], constant_values=True)
    outputs = predict(points[is_new])[is_new.cumsum() - 1].reshape(is_new.shape)
    return np.take_along_axis(np.diff(outputs), ranks, 1).mean(0)


def reference_halves(model, frame, rows):
    (encode, predict), rng = model.steps(), np.random.default_rng(0)
    sample = partial(sampled_values, predict, background=encode(frame), rng=rng)
    return np.array([[sample(row) for row in encode(rows)] for _ in range(2)])


def estimated_values(explainer, rows, **options):
    explanations = explainer.explain(rows, reasons=True, attribution="shap", **options)
    effects = [{item.feature: item.effect for item in e.reasons.items} for e in explanations]
    return pd.DataFrame(effects, columns=rows.columns).fillna(0).to_numpy()


def largest(values, count):
    return abs(values).argsort(1, kind="stable")[:, ::-1].argsort(1) < count


def compare(values, reference):
    top = largest(values, 4)
    return {
        "overlap": (top & largest(reference, 4)).sum() / top.sum(),
        "signs": np.mean((values * reference < 0)[top]),
        "error": abs(values - reference).sum() / abs(reference).sum(),
    }


def timed_training(run):
    """The trained model, the CPU seconds spent on its SHAP network, and those of the rest."""
    spent, fit_shap = [], training.fit_shap

    def timed(*arguments, **options):
        start = time.process_time()
        network = fit_shap(*arguments, **options)
        spent.append(time.process_time() - start)
        return network

    start = time.process_time()
    with mock.patch.object(training, "fit_shap", timed):
        explainer = run()
    return explainer, spent[0], time.process_time() - start - spent[0]


def from_model(data, name, kind, folder):
    table = suite.load(data, name)
    frame, test = exportable(table.frame), exportable(table.test)
    model, file = ReferenceModel(kind, table.task, frame, table.labels), folder / "user-model.onnx"
    model.export(file)
    is_number = table.task == "regression"
    options = {"model": file, "task": table.task if is_number else "auto", "out": folder / "model"}
    explainer, added, rest = timed_training(partial(train, frame, **options))
    rows = test[model.columns][:ROWS]
    halves = reference_halves(model, frame, rows)
    values = estimated_values(explainer, rows, toward=None if is_number else 1)
    timed = test[:TIMED_ROWS]
    cost = min(
        cpu_seconds(lambda: explainer.explain_frame(timed, reasons=4, attribution="shap"), 3)
    )
    return compare(values, halves.mean(0)) | {
        "ceiling": compare(*halves),
        "times": shap_values(model, test[: PEER_ROWS[kind]])[1] / (cost / len(timed)),
        "added": added,
        "rest": rest,
    }


def from_labels(data, name, folder):
    table = suite.load(data, name)
    runs = [timed_training(partial(table.train, folder / str(seed), seed=seed)) for seed in (0, 1)]
    explainers, added, rest = zip(*runs, strict=True)
    return seed_agreement(table, folder, explainers) | {"added": sum(added), "rest": sum(rest)}


def seed_agreement(table, folder, explainers):
    """Ours, and that of sampled values: of the two seeds' baselines, and twice of the first's."""

    def same_three(first, second):
        return (largest(first, 3) == largest(second, 3)).all(1).mean()

    def sampled(seed, rng):
        _, model = load_model(folder / str(seed))
        rows, background = (
            model.modality.encode(model.engine.batch(frame), Warnings()).inputs
            for frame in (table.test[:SEED_ROWS], table.frame)
        )
        predict = model.modality.full
        return np.array(
            [sampled_values(lambda x: predict(x)[:, 0], row, background, rng) for row in rows]
        )

    rng = np.random.default_rng(0)
    first, again, second = (sampled(seed, rng) for seed in (0, 0, 1))
    return {
        "same": same_three(*(estimated_values(e, table.test[:TIMED_ROWS]) for e in explainers)),
        "baselines": same_three(first, second),
        "resampled": same_three(first, again),
    }


def report(results):
    runs = pd.json_normalize(list(results.values())).set_axis(list(results))
    rows = []
    for kind in KINDS:
        of = runs[runs.index.str.endswith(kind)]
        rows.append(
            [
                kind,
                len(of),
                f"{of.overlap.mean():.2f} ({of['ceiling.overlap'].mean():.2f})",
                f"{of.overlap.min():.2f} ({of['ceiling.overlap'].min():.2f})",
                f"{of.signs.mean():.1%} ({of['ceiling.signs'].mean():.1%})",
                f"{of.error.mean():.2f} ({of['ceiling.error'].mean():.2f})",
                f"{of.times.min():,.0f} to {of.times.max():,.0f}",
                f"{of.added.max():.0f}",
            ]
        )
    header = ["Model", "Tables", "Top-4 overlap", "On the worst table", "Wrong signs"]
    header += ["Relative error", "Times faster than SHAP", "Most CPU seconds added to training"]
    write_table("benchmarks.md", "amortised-models", header, rows)
    of = runs[runs.index.str.endswith("labels")]
    figures = {
        "Same three reasons from two seeds": of.same,
        "The same, for sampled values of the two seeds' baselines": of.baselines,
        "The same, for two samples from one baseline": of.resampled,
        "Added training time": of.added / of.rest,
    }
    rows = [
        [name, f"{shares.mean():.0%}", f"{shares.min():.0%} to {shares.max():.0%}"]
        for name, shares in figures.items()
    ]
    header = [f"From labels, on {len(of)} tables", "Mean", "Range"]
    write_table("benchmarks.md", "amortised-labels", header, rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    jobs = {}
    # The reference models explain one output, so tables with more than two classes are left out.
    for name in suite.OTHERS:
        jobs[f"shap-{name}-labels"] = partial(from_labels, arguments.data, name)
        table = suite.load(arguments.data, name)
        if table.task == "regression" or table.labels.max() == 1:
            for kind in KINDS:
                jobs[f"shap-{name}-{kind}"] = partial(from_model, arguments.data, name, kind)
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results)
