"""Are selections right on synthetic sets? Updates the benchmarks page, and can resume."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import family
import synthetic
from harness import LIGHTGBM, argument_parser, run_jobs, write_table
from stages import SEEDS, Experiment
from suite import Table

ROWS, TEST_ROWS = 10_000, 3000
PAPER = [(name, dimensions) for dimensions in (11, 100) for name in synthetic.PAPER]
# As in the L2X paper, k is the true mean number of relevant features.
L2X_K = dict(zip(synthetic.PAPER, [2, 4, 4, 4, 4, 5], strict=True))
# TPR/FDR as reprinted by Peng et al. (UAI 2023), in the order of PAPER.
PUBLISHED = {
    "INVASE": "100/0 100/0 92.0/0 99.8/10.3 84.8/1.1 90.1/7.4 "
    "100/0 100/0 100/0 66.3/40.5 73.2/23.7 90.5/15.4",
    "L2X": "100/0 100/0 69.4/30.6 79.5/21.8 74.8/26.3 83.3/16.7 "
    "6.1/93.9 81.4/18.6 57.7/42.3 48.5/46.5 35.4/60.8 66.3/33.7",
    "Copula": "100/0 86.4/4.8 96.8/2.0 95.5/2.0 89.3/3.8 93.8/6.6 "
    "100/0 100/0 100/1.2 94.5/40.3 88.4/9.4 99.5/14.6",
}
# Problems that are also run at the size that they drew, and those with many classes.
RESIZED = family.HELD_OUT[:24]
SIZES = [0, 1500, 5000, 30_000]
CLASSES = dict(zip(family.HELD_OUT[:4], [26, 10, 26, 10], strict=True))


def as_table(fitted, test, regression=False):
    """A table, and its test rows' relevant features."""
    task = "regression" if regression else "classification"
    return Table("", task, fitted.frame, fitted.labels, test.frame, test.labels), test.relevant


def paper_table(name, dimensions):
    sizes = (ROWS, 1), (TEST_ROWS, 2)
    return as_table(*(synthetic.generate(name, n, dimensions, seed, 7) for n, seed in sizes))


def family_table(seed, rows=ROWS, classes=None):
    problem = family.Problem(seed, classes)
    return as_table(problem.sample(rows, 0), problem.sample(TEST_ROWS, 1), problem.regression)


def rates_job(make_table, seeds, _, **options):
    """TPR and FDR for each seed."""
    table, relevant = make_table()
    experiment = Experiment(table)
    models = (experiment.train(seed, **options) for seed in seeds)
    masks = (experiment.selected(model.selector, model.predictor.used) for model in models)
    return [synthetic.discovery_rates(mask, relevant) for mask in masks]


def accuracy_job(seed, _):
    """LightGBM's, then the full and the masked prediction's. Without a seed, on digits."""
    if seed:
        table, _ = family_table(seed, classes=CLASSES[seed])
    else:
        digits = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)
        labels, cut = digits.pop("target").to_numpy(), len(digits) * 3 // 4
        table = Table("", "classification", digits[:cut], labels[:cut], digits[cut:], labels[cut:])
    kinds = table.frame.select_dtypes(exclude="number").astype("category").dtypes.to_dict()
    peer = lightgbm.LGBMClassifier(**LIGHTGBM).fit(table.frame.astype(kinds), table.labels)
    experiment = Experiment(table)
    found = (
        peer.predict_proba(table.test.astype(kinds)),
        *experiment.predictions(experiment.train(0)),
    )
    return [np.mean(peer.classes_[p.argmax(1)] == table.test_labels) for p in found]


def all_jobs():
    jobs = {}
    for name, dimensions in PAPER:
        job = partial(rates_job, partial(paper_table, name, dimensions))
        joint_seeds = SEEDS if (name, dimensions) in PAPER[:3] else SEEDS[:1]
        jobs |= {
            f"staged-{name}-{dimensions}": partial(job, SEEDS),
            f"joint-{name}-{dimensions}": partial(job, joint_seeds, method="joint"),
            f"l2x-{name}-{dimensions}": partial(job, [0], method="l2x", max_features=L2X_K[name]),
        }
    for seed in family.HELD_OUT:
        jobs[f"family-{seed}"] = partial(rates_job, partial(family_table, seed), SEEDS)
    for seed in RESIZED:
        rows = family.Problem(seed).rows
        jobs[f"resized-{seed}"] = partial(rates_job, partial(family_table, seed, rows), [0])
    return jobs | {f"classes-{seed}": partial(accuracy_job, seed) for seed in [*CLASSES, None]}


def pair(rates):
    return "{:.1f}/{:.1f}".format(*np.reshape(rates, (-1, 2)).mean(0))


def summary(title, rates):
    """`rates` is [problems, seeds, 2]."""
    by_problem, by_seed = rates.mean(1), rates.mean(0)
    spread = " to ".join(f"{bound:.1f}" for bound in np.quantile(by_seed[:, 1], [0, 1]))
    under = f"{(by_problem[:, 1] < 10).sum()} of {len(rates)}"
    worst = f"{by_problem[:, 0].min():.1f}; {by_problem[:, 1].max():.1f}"
    return [title, f"**{pair(rates)}**", spread if len(by_seed) > 1 else "", under, worst]


def report(results):
    write, rows = partial(write_table, "benchmarks.md"), []
    for at, (name, dimensions) in enumerate(PAPER):
        ours = [pair(results[f"{kind}-{name}-{dimensions}"]) for kind in ("staged", "joint", "l2x")]
        published = [figures.split()[at] for figures in PUBLISHED.values()]
        rows.append([name.title(), dimensions, f"**{ours[0]}**", *ours[1:], *published])
    write("paper", ["Set", "Dims", "Default", "`joint`", "`l2x`", *PUBLISHED], rows)

    rates = np.array([results[f"family-{seed}"] for seed in family.HELD_OUT])
    structures = np.array([family.Problem(seed).structure for seed in family.HELD_OUT])
    rows = [summary(f"Structure: {kind}", rates[structures == kind]) for kind in family.STRUCTURES]
    rows.append(summary("**All, with 10,000 rows**", rates))
    rates = np.array([results[f"resized-{seed}"] for seed in RESIZED])
    sizes = pd.cut([family.Problem(seed).rows for seed in RESIZED], SIZES)
    for size in sizes.categories:
        rows.append(
            summary(f"{max(size.left, 500):,} to {size.right:,} rows", rates[sizes == size])
        )
    header = ["Problems", "TPR/FDR", "FDR by seed", "FDR under 10", "Worst TPR; FDR"]
    write("family", header, rows)

    names = {seed: f"Problem {seed}, {count} classes" for seed, count in CLASSES.items()}
    names[None] = "Digits, 10 classes"
    rows = [[name, *(f"{a:.1%}" for a in results[f"classes-{key}"])] for key, name in names.items()]
    write("classes", ["Data", "LightGBM", "Baseline", "Masked"], rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    results = run_jobs(all_jobs(), arguments)
    if not arguments.only:
        report(results)
