"""The tables of real_tables.py, from whichever of its jobs have ended."""

import json

import numpy as np
import pandas as pd

import suite
from harness import jaccard, markdown, write_table
from scoring import BUDGET

NONE = ""
HALVES = {"Development half": suite.DEVELOPMENT, "Other half": suite.OTHERS}
TAILS = ["full_below", "full_above", "masked_below", "masked_above"]
MEASURED = """regression columns lightgbm all_shown full masked size share agrees stability jaccard
budget_stability seconds megabytes full_impossible masked_impossible default_size default_kl
default_shap agreed_size agreed_kl agreed_shap"""
SPREAD = ("mean", "min")
# Title, target, figure, its format, and the statistics shown.
SUMMARY = [
    ("Baseline less LightGBM, AUROC: mean; worst", "≥ 0; ≥ -0.01", "lead_auroc", "+.4f", *SPREAD),
    ("Baseline less LightGBM, R²: mean; worst", "≥ 0; ≥ -0.02", "lead_r2", "+.4f", *SPREAD),
    (
        "Masked less baseline, AUROC: mean; worst",
        "≥ -0.005; ≥ -0.015",
        "loss_auroc",
        "+.4f",
        *SPREAD,
    ),
    ("Masked less baseline, R²: mean; worst", "≥ -0.005; ≥ -0.03", "loss_r2", "+.4f", *SPREAD),
    ("Share of the columns selected: mean", "≤ 35%", "share", ".0%", "mean"),
    (
        "KL over TreeSHAP's: geometric mean; worst",
        "≤ 0.9",
        "default_ratio",
        ".2f",
        "geometric",
        "max",
    ),
    ("The same with `until_agreed`", "≤ 0.7; ≤ 1", "agreed_ratio", ".2f", "geometric", "max"),
    ("Stability: mean; worst", "1.00", "stability", ".3f", *SPREAD),
    (f"The same with `max_features={BUDGET}`", "1.00", "budget_stability", ".3f", *SPREAD),
    ("Jaccard between seeds: mean; worst", "≥ 0.85; ≥ 0.7", "jaccard", ".2f", *SPREAD),
    ("Masked label equals full label: mean; worst", "≥ 98%", "agrees", ".1%", *SPREAD),
    ("Thinnest tail of a 90% interval", "≥ 3%", "thin", ".1%", "min"),
    ("Fattest tail of a 90% interval", "≤ 7%", "fat", ".1%", "max"),
    ("Rows with a negative bound for a positive target: worst", "0%", "wrong", ".1%", "max"),
    ("CPU seconds to train: median", "", "seconds", ".1f", "median"),
    ("That time over the release's: median", "≤ 0.5", "time_ratio", ".2f", "median"),
    ("Peak memory in training, MB: worst", "≤ 1,500", "megabytes", ",.0f", "max"),
]
EACH = {
    "suite-scores": {
        "LightGBM": "{lightgbm:.3f}",
        "Baseline": "{full:.3f}",
        "Masked": "{masked:.3f}",
        "Features": "{size:.1f} of {columns:.0f}",
        "Same label": "{agrees:.1%}",
        "Jaccard": "{jaccard:.2f}",
        "Cost": "{seconds:.0f} s, {megabytes:.0f} MB",
        "Release: baseline, masked, features": "{old_full:.3f}, {old_masked:.3f}, {old_size:.1f}",
        "Same label, release": "{old_agrees:.1%}",
        "Cost, release": "{old_seconds:.0f} s, {old_megabytes:.0f} MB",
    },
    "suite-judged": {
        "Features": "{default_size:.1f}",
        "KL: ours / TreeSHAP's": "{default_kl:.4f} / {default_shap:.4f} = **{default_ratio:.2f}**",
        "Features, `until_agreed`": "{agreed_size:.1f}",
        "KL, `until_agreed`": "{agreed_kl:.4f} / {agreed_shap:.4f} = **{agreed_ratio:.2f}**",
        "All shown": "{all_shown:.4f}",
    },
    "suite-intervals": {
        "Full: below, above": "{full_below:.1%}, {full_above:.1%}",
        "Masked: below, above": "{masked_below:.1%}, {masked_above:.1%}",
        "Negative bound": "{wrong:.1%}",
        "Release, full: below, above": "{old_full_below:.1%}, {old_full_above:.1%}",
        "Negative bound, release": "{old_wrong:.1%}",
    },
}


def figures(work, name, model):
    """One table's figures for the model of the job `model`. Those not measured are absent."""
    jobs = ["judge", model] + ["ours/explained"] * (model != "released")
    found = {}
    for path in (work / job / f"{name}.json" for job in jobs):
        found |= json.loads(path.read_text()) if path.exists() else {}
    masks = [work / f"ours/seed{seed}/{name}/selected.npy" for seed in (0, 1)]
    if model != "released" and all(path.exists() for path in masks):
        found["jaccard"] = jaccard(*map(np.load, masks))
    return found


def gather(work, model):
    """A row for each table, with NaN for what was not measured."""
    found = pd.DataFrame([figures(work, name, model) for name in suite.NAMES], suite.NAMES)
    found = found.reindex(columns=found.columns.union(MEASURED.split() + TAILS)).astype(float)
    for task, regression in {"auroc": 0, "r2": 1}.items():
        found[f"lead_{task}"] = (found.full - found.lightgbm).where(found.regression == regression)
        found[f"loss_{task}"] = (found.masked - found.full).where(found.regression == regression)
    for kind in ("default", "agreed"):
        found[f"{kind}_ratio"] = found[f"{kind}_kl"] / found[f"{kind}_shap"]
    tails, impossible = found[TAILS], found[["full_impossible", "masked_impossible"]]
    return found.assign(thin=tails.min(axis=1), fat=tails.max(axis=1), wrong=impossible.max(axis=1))


def geometric(values):
    return np.exp(np.log(values).mean())


def summarised(values, form, *statistics):
    """The least and the greatest come with the name of their table."""
    if values.isna().all():
        return NONE
    names = {"min": f" ({values.idxmin()})", "max": f" ({values.idxmax()})"}
    return "; ".join(
        format(geometric(values) if s == "geometric" else values.agg(s), form) + names.get(s, "")
        for s in statistics
    )


def summary(ours, released):
    ours = ours.assign(time_ratio=ours.seconds / released.seconds)
    released = released.assign(time_ratio=np.nan)
    rows = [
        [title, target]
        + [summarised(ours[figure][names], *how) for names in HALVES.values()]
        + [summarised(found[figure], *how) for found in (ours, released)]
        for title, target, figure, *how in SUMMARY
    ]
    return ["Figure", "Target", *HALVES, "All", "Release, all"], rows


def each(found, columns):
    """A row for each table that has any of the figures. `columns` maps a title to a template."""

    def cell(template, row):
        text = template.format_map(row)
        return NONE if "nan" in text else text

    rows = [
        [name + "†" * (name in suite.DEVELOPMENT), *(cell(t, row) for t in columns.values())]
        for name, row in found.iterrows()
    ]
    return ["Table", *columns], [row for row in rows if set(row[1:]) != {NONE}]


def report(work, publish):
    ours, released = gather(work, "ours/seed0"), gather(work, "released")
    both = ours.join(released.add_prefix("old_"))
    tables = {"suite": summary(ours, released)}
    tables |= {name: each(both, columns) for name, columns in EACH.items()}
    for name, table in tables.items():
        if publish:
            write_table("benchmarks.md", name, *table)
        else:
            print(markdown(*table), end="\n\n")
