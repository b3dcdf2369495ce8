"""What each part of the staged method contributes. Updates the benchmarks page, and can resume."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

import family
import suite
import synthetic
from harness import argument_parser, jaccard, run_jobs, write_table
from invase_training.core.config import CONFIG
from invase_training.methods.table.selector.search import train_step_selector
from selection import family_table, pair, paper_table
from stages import Experiment

PROBLEMS, PAPER, TABLES = family.DEVELOPMENT[:12], synthetic.PAPER[2::3], suite.DEVELOPMENT[::4]
# These change only the selector, so they share a predictor.
SELECTORS = {
    "The default": {},
    "No lookahead": {"lookahead": 0},
    "No switches": {"switch_candidates": 0},
    "No importance in the order": {"importance_power": 0},
    "Light weight decay in the last round": {"last_round_decay": CONFIG.selector_decay},
    "No penalty below 1% where it is nearly free": {"free_growth": -1},
}
NO_RULE = "No rule in the teacher"


def selections(experiment, seed, variants):
    masks = {}

    def fit_selectors(table, settings, data):
        for name, changes in variants.items():
            with torch.random.fork_rng():
                changed = replace(table, config=replace(table.config, **changes))
                found = train_step_selector(changed, settings, data)
            masks[name] = experiment.selected(found.selector, data.screened.used)
        return found

    experiment.train(seed, fit_selectors)
    return masks


def synthetic_job(make_table, _):
    table, relevant = make_table()
    masks = selections(Experiment(table), 0, SELECTORS)
    others = tuple(member for member in CONFIG.members if member != "rule")
    masks |= selections(Experiment(table, members=others), 0, {NO_RULE: {}})
    return {name: synthetic.discovery_rates(mask, relevant) for name, mask in masks.items()}


def real_job(data, name, _):
    experiment = Experiment(suite.load(data, name))
    first, second = (selections(experiment, seed, SELECTORS) for seed in (0, 1))
    return {kind: [jaccard(mask, second[kind]), mask.mean()] for kind, mask in first.items()}


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    groups = [
        {
            f"family-{seed}": partial(synthetic_job, partial(family_table, seed))
            for seed in PROBLEMS
        },
        {name: partial(synthetic_job, partial(paper_table, name, 11)) for name in PAPER},
        {name: partial(real_job, arguments.data, name) for name in TABLES},
    ]
    *sets, tables = (
        run_jobs({f"ablation-{name}": job for name, job in group.items()}, arguments).values()
        for group in groups
    )
    rows = []
    for name in [*SELECTORS, NO_RULE]:
        real = np.mean([table[name] for table in tables], 0) if name in SELECTORS else []
        rates = [pair([result[name] for result in group]) for group in sets]
        rows.append(
            [name, *rates, *([f"{real[0]:.2f}", f"{real[1]:.0%}"] if len(real) else [""] * 2)]
        )
    header = ["Method", "Random problems", "Syn3 and Syn6", "Jaccard", "Columns selected"]
    if not arguments.only:
        write_table("benchmarks.md", "ablations", header, rows)
