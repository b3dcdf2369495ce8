"""The tables of real_tables.py, from whichever of its jobs have ended."""

import json
from itertools import combinations

import numpy as np
import pandas as pd

import suite
from harness import jaccard, markdown, write_table
from scoring import BUDGET
from stages import SEEDS

NONE = ""
SUBSETS = {"Development half": suite.DEVELOPMENT, "Other half": suite.OTHERS, "All": suite.NAMES}
TAILS = ["full_below", "full_above", "masked_below", "masked_above"]
MEASURED = """regression columns lightgbm lightgbm_accuracy accuracy full masked size share
agrees stability jaccard budget_stability seconds megabytes full_impossible masked_impossible
default_size default_kl default_shap agreed_size agreed_kl agreed_shap"""
MEAN_AND_WORST = ("mean", "min")
# Title, figure, its format, and the statistics shown.
SUMMARY = [
    ("Baseline less LightGBM, AUROC: mean; worst", "lead_auroc", "+.4f", *MEAN_AND_WORST),
    ("Baseline less LightGBM, R²: mean; worst", "lead_r2", "+.4f", *MEAN_AND_WORST),
    ("Masked less baseline, AUROC: mean; worst", "loss_auroc", "+.4f", *MEAN_AND_WORST),
    ("Masked less baseline, R²: mean; worst", "loss_r2", "+.4f", *MEAN_AND_WORST),
    ("Masked less LightGBM, accuracy with over two classes", "lead", "+.1%", *MEAN_AND_WORST),
    ("Share of the columns selected: mean", "share", ".0%", "mean"),
    ("KL over TreeSHAP's: geometric mean; worst", "default_ratio", ".2f", "geometric", "max"),
    ("The same with `until_agreed`", "agreed_ratio", ".2f", "geometric", "max"),
    ("Stability: mean; worst", "stability", ".3f", *MEAN_AND_WORST),
    (f"The same with `max_features={BUDGET}`", "budget_stability", ".3f", *MEAN_AND_WORST),
    ("Jaccard between seeds: mean; worst", "jaccard", ".2f", *MEAN_AND_WORST),
    ("Masked label equals full label: mean; worst", "agrees", ".1%", *MEAN_AND_WORST),
    ("Thinnest tail of a 90% interval", "thin", ".1%", "min"),
    ("Fattest tail of a 90% interval", "fat", ".1%", "max"),
    ("Rows with a negative bound for a positive target: worst", "wrong", ".1%", "max"),
    ("CPU seconds to train: median", "seconds", ".1f", "median"),
    ("Peak memory in training, MB: worst", "megabytes", ",.0f", "max"),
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
    },
    "suite-judged": {
        "Features": "{default_size:.1f}",
        "KL: ours / TreeSHAP's": "{default_kl:.4f} / {default_shap:.4f} = **{default_ratio:.2f}**",
        "Features, `until_agreed`": "{agreed_size:.1f}",
        "KL, `until_agreed`": "{agreed_kl:.4f} / {agreed_shap:.4f} = **{agreed_ratio:.2f}**",
    },
    "suite-intervals": {
        "Full: below, above": "{full_below:.1%}, {full_above:.1%}",
        "Masked: below, above": "{masked_below:.1%}, {masked_above:.1%}",
        "Negative bound": "{wrong:.1%}",
    },
}


def figures(work, name):
    """One table's figures. Those not measured are absent."""
    jobs = ["judge", "ours/labels", "ours/explained"]
    found = {}
    for path in (work / job / f"{name}.json" for job in jobs):
        found |= json.loads(path.read_text()) if path.exists() else {}
    if "seeds" in found:
        found |= pd.DataFrame(found.pop("seeds")).mean().to_dict()
        masks = [np.load(work / f"ours/labels/{name}/selected-{seed}.npy") for seed in SEEDS]
        found["jaccard"] = np.mean([jaccard(*two) for two in combinations(masks, 2)])
    return found


def gather(work):
    """A row for each table, with NaN for what was not measured."""
    found = pd.DataFrame([figures(work, name) for name in suite.NAMES], suite.NAMES)
    found = found.reindex(columns=found.columns.union(MEASURED.split() + TAILS)).astype(float)
    for task, regression in {"auroc": 0, "r2": 1}.items():
        found[f"lead_{task}"] = (found.full - found.lightgbm).where(found.regression == regression)
        found[f"loss_{task}"] = (found.masked - found.full).where(found.regression == regression)
    for kind in ("default", "agreed"):
        found[f"{kind}_ratio"] = found[f"{kind}_kl"] / found[f"{kind}_shap"]
    found["lead"] = found.accuracy - found.lightgbm_accuracy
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


def summary(found):
    rows = [
        [title, *(summarised(found[figure][names], *how) for names in SUBSETS.values())]
        for title, figure, *how in SUMMARY
    ]
    return ["Figure", *SUBSETS], rows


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
    found = gather(work)
    tables = {"suite": summary(found)}
    tables |= {name: each(found, columns) for name, columns in EACH.items()}
    for name, table in tables.items():
        if publish:
            write_table("benchmarks.md", name, *table)
        else:
            print(markdown(*table), end="\n\n")
