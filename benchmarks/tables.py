"""Regression and scale. Updates the benchmarks page."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

import synthetic
from harness import (
    LIGHTGBM,
    argument_parser,
    load_table,
    measure_command,
    run_jobs,
    write_table,
)
from invase_service.bundle.folder import read_manifest
from invase_training import train


def housing(data, folder):
    frame, values, test, truth = load_table(data, "housing")
    explanations = train(frame.assign(value=values), target="value", out=folder).explain(test)
    predicted, low, high = np.array(
        [(e.masked_prediction.value, *e.masked_prediction.interval) for e in explanations]
    ).T
    return {
        "masked": r2_score(truth, predicted),
        "lightgbm": lightgbm.LGBMRegressor(**LIGHTGBM).fit(frame, values).score(test, truth),
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "size": np.mean([len(e.selected_features) for e in explanations]),
    }


def later_rows(data, folder):
    """The audit of the first three quarters in time, beside what the last quarter then gives."""
    time, target = "arrival_date", "avg_price_per_room"
    frame = pd.read_csv(data / "suite/hotel_rates.csv")
    is_early = frame[time] < frame[time].sort_values().iloc[len(frame) * 3 // 4]
    early, late, result = frame[is_early], frame[~is_early], {}
    for name, column in [("time", time), ("random", None)]:
        explainer = train(early, target=target, time=column, out=folder / name)
        manifest, _ = read_manifest(folder / name / explainer.version)
        predicted = [e.full_prediction.value for e in explainer.explain(late)]
        result[name] = {
            "audit": manifest.metrics.full.r2,
            "later": r2_score(late[target], predicted),
        }
    return result


def scale(rows, folder):
    sample = synthetic.generate("categorical_switch", rows, 11, seed=1)
    data, model = folder / "data.csv", folder / "model"
    sample.frame.round(5).assign(y=sample.labels).to_csv(data, index=False)
    del sample
    result = {
        "train": measure_command("train", data, "--target", "y", "--out", model),
        "explain": measure_command("explain", model, data, "--out", folder / "out.parquet"),
    }
    data.unlink()
    (folder / "out.parquet").unlink()
    return result


def report(results):
    house = results["housing"]
    rows = [
        [
            "housing: masked R²",
            f"{house['masked']:.3f} on {house['size']:.1f} of 9 features; "
            f"LightGBM {house['lightgbm']:.3f}",
        ],
        ["housing: rows inside the 90% interval", f"{house['coverage']:.1%}"],
    ]
    for name, how in [("time", "with `--time`"), ("random", "split at random")]:
        figure = "{audit:.3f}, then {later:.3f}".format(**results["later"][name])
        rows.append([f"hotel_rates, {how}: full R² in the audit, then on later rows", figure])
    for step in ("train", "explain"):
        small, large = results["scale-100000"][step], results["scale-1000000"][step]
        figure = (
            f"{small['seconds']:.0f} s, then {large['seconds']:.0f} s "
            f"({large['seconds'] / small['seconds']:.1f} times); "
            f"{small['megabytes']:.0f} MB, then {large['megabytes']:.0f} MB"
        )
        rows.append([f"`invase {step}`, 100,000 then 1,000,000 rows", figure])
    write_table("benchmarks.md", "tables", ["Check", "Result"], rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    jobs = {
        "housing": partial(housing, arguments.data),
        "later": partial(later_rows, arguments.data),
    } | {f"scale-{rows}": partial(scale, rows) for rows in (100_000, 1_000_000)}
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results)
