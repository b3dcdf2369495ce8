"""How well is a user model explained? Writes tables in the docs, and can resume."""

import time
import timeit
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

import suite
from harness import argument_parser, run_jobs, write_table
from invase_training import train
from reference_models import KINDS, ReferenceModel, exportable

TABLES = ["adult", "heloc", "lending_club", "ames"]
SHAP_ROWS = {"LightGBM": 100, "forest": 100, "MLP": 30}
FEW_ROWS, TIMED_ROWS = 1000, 2000
# The near copy's noise, in standard deviations of the column that it copies.
COPY_NOISE = 0.05
# An export rounds thresholds to float32, so a rare row takes another branch of a tree.
CONVERSION_TOLERANCE, ROWS_OFF = 1e-4, 0.01


def job(data, name, kind, effort, folder):
    table = suite.load(data, name)
    frame, test = exportable(table.frame), exportable(table.test)
    model, file = ReferenceModel(kind, table.task, frame, table.labels), folder / "user-model.onnx"
    model.export(file)
    reference = model.run_export(file, test)
    off = np.mean(abs(reference - model(test)) > CONVERSION_TOLERANCE)
    if off > ROWS_OFF:
        raise SystemExit(f"The export of {kind} on {name} is wrong in {off:.1%} of rows.")

    values, shap_cost = shap_values(model, test[: SHAP_ROWS[kind]])
    strongest = values[model.numbers].abs().mean().idxmax()
    frame, test = (with_near_copy(rows, strongest) for rows in (frame, test))
    options = {"task": "auto" if table.task == "classification" else table.task, "effort": effort}
    explainer = train(frame, model=file, out=folder / "onnx", **options)
    small = train(frame[:FEW_ROWS], predictions=model, out=folder / "callable", **options)

    plain, agreed = explainer.explain(test), explainer.explain(test, reasons=True)
    from_few = small.explain(test)
    firsts = [e.reasons.items[0].feature if e.reasons.items else None for e in agreed]
    leading = [row.abs().nlargest(3).index for _, row in values.iterrows()]
    timed = test[:TIMED_ROWS]
    cost = min(cpu_seconds(lambda: explainer.explain_frame(timed, reasons=3), 3)) / len(timed)
    everything = [*plain, *agreed, *small.explain(test, reasons=True)]
    return {
        "off": off,
        "gap": float(abs(outputs(e.full_prediction for e in plain) - reference).max()),
        "default": agreement(plain, reference, table.task),
        "agreed": agreement(agreed, reference, table.task),
        "few": agreement(from_few, reference, table.task),
        "copied": sum("near_copy" in e.selected_features for e in everything),
        "first": np.mean([first in top for first, top in zip(firsts, leading, strict=False)]),
        "cost": 1e6 * cost,
        "times": shap_cost / cost,
    }


def shap_values(model, rows):
    """SHAP values and their time per row. SHAP compiles code at first use, which is not timed."""
    explain = model.shap_explainer()
    explain(rows[:1])
    start = time.process_time()
    values = explain(rows)
    return pd.DataFrame(values, columns=model.columns), (time.process_time() - start) / len(rows)


def cpu_seconds(call, repeat):
    # timeit would turn the garbage collector off, and a user's program has it on.
    return timeit.repeat(call, "import gc; gc.enable()", time.process_time, repeat, number=1)


def with_near_copy(frame, name):
    noise = np.random.default_rng(0).normal(size=len(frame))
    return frame.assign(near_copy=frame[name] + COPY_NOISE * frame[name].std() * noise)


def outputs(predictions):
    return np.array([p.value if hasattr(p, "value") else p.probabilities["1"] for p in predictions])


def agreement(explanations, reference, task):
    masked = outputs(e.masked_prediction for e in explanations)
    size = np.mean([len(e.selected_features) for e in explanations])
    if task == "regression":
        return {"size": size, "r2": r2_score(reference, masked)}
    labels = reference > 0.5
    same, rarer = (masked > 0.5) == labels, labels == (labels.mean() < 0.5)
    within = same[rarer].mean() if rarer.any() else None
    return {"size": size, "all": same.mean(), "rarer": within, "rarer_rows": int(rarer.sum())}


def report(results):
    def agrees(of):
        return f"R² {of['r2']:.3f}" if "r2" in of else f"{of['all']:.1%}"

    def in_rarer(of):
        return f"{of['rarer']:.1%} of {of['rarer_rows']:,}" if of.get("rarer_rows") else ""

    header = ["Table, model", "Features", "Agrees", "In the rarer class", "From 1,000 rows"]
    header += ["`until_agreed`", "It adds", "First reason", "µs a row", "Times under SHAP"]
    rows = [
        [
            name.removeprefix("own-").replace("-", ", "),
            f"{r['default']['size']:.1f}",
            agrees(r["default"]),
            in_rarer(r["default"]),
            agrees(r["few"]),
            agrees(r["agreed"]),
            f"{r['agreed']['size'] - r['default']['size']:.2f}",
            f"{r['first']:.0%}",
            f"{r['cost']:.0f}",
            f"{r['times']:,.0f}",
        ]
        for name, r in results.items()
    ]
    write_table("benchmarks.md", "own-model", ["Check", "Result"], overall(results))
    write_table("benchmarks.md", "own-model-each", header, rows)


def overall(results):
    runs = pd.json_normalize(list(results.values())).set_axis(list(results))
    is_mlp = runs.index.str.endswith("MLP")
    added, lost = runs["agreed.size"] - runs["default.size"], runs["default.all"] - runs["few.all"]

    def mean_and_worst(figures, form, worst="min"):
        figures = figures.astype(float)
        return f"{figures.mean():{form}} on average; at worst {figures.agg(worst):{form}}"

    return [
        ["`full_prediction` against the user model", f"at most {runs.gap.max():.0e} apart"],
        ["The masked label agrees", mean_and_worst(runs["default.all"], ".1%")],
        ["The same, in the rarer class", mean_and_worst(runs["default.rarer"], ".1%")],
        ["The same, with `until_agreed`", mean_and_worst(runs["agreed.all"], ".1%")],
        ["Features that `until_agreed` adds", mean_and_worst(added, ".2f", "max")],
        ["Selections that hold the near copy", f"{runs.copied.sum():,}"],
        [
            "Points of agreement lost with 1,000 rows",
            mean_and_worst(100 * lost, ".1f", "max"),
        ],
        [
            "The first reason is among SHAP's first three",
            mean_and_worst(runs["first"], ".0%"),
        ],
        ["Times cheaper than TreeSHAP", mean_and_worst(runs.times[~is_mlp], ",.0f")],
        [
            "Times cheaper than the permutation explainer",
            mean_and_worst(runs.times[is_mlp], ",.0f"),
        ],
    ]


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--effort", type=float, default=1.0, help="for a trial, with its own --work"
    )
    arguments = parser.parse_args()
    jobs = {
        f"own-{name}-{kind}": partial(job, arguments.data, name, kind, arguments.effort)
        for name in TABLES
        for kind in KINDS
    }
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results)
