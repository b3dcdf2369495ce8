"""Are selections right on synthetic sets? Writes to docs/benchmarks.md, and can resume."""

import time
from functools import partial
from itertools import combinations

import numpy as np
from sklearn.metrics import roc_auc_score

import synthetic
from harness import argument_parser, jaccard, run_jobs, selections, stability, write_table
from invase_training import train

SEEDS = [0, 1, 2]
ROWS, FEW_ROWS = 10_000, 500
PAPER = [(name, dimensions) for dimensions in (11, 100) for name in synthetic.PAPER]
VARIANTS = [(name, 11) for name in synthetic.VARIANTS]
SMALL = synthetic.PAPER + synthetic.VARIANTS
# As the L2X paper gives it the answer, so do we: the mean number of relevant features.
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


def measure(folder, frame, labels, test_frame, test_labels, **options):
    start = time.perf_counter()
    explainer = train(frame.assign(label=labels), target="label", out=folder, **options)
    seconds = time.perf_counter() - start
    explanations = explainer.explain(test_frame)
    selected = selections(explainer, explanations)
    np.save(folder / "selected.npy", selected)

    def auroc(field):
        return roc_auc_score(
            test_labels, [getattr(e, field).probabilities["1"] for e in explanations]
        )

    return selected, {
        "seconds": seconds,
        "size": selected.sum(1).mean(),
        "masked": auroc("masked_prediction"),
        "full": auroc("full_prediction"),
        "stability": stability(explainer, test_frame),
        "warned": any(w.code == "weak_model" for w in explanations[0].warnings),
    }


def synthetic_job(name, dimensions, method, seed, folder, shuffle=False, rows=ROWS):
    fitted = synthetic.generate(name, rows, dimensions, seed=1, layout_seed=7)
    test = synthetic.generate(name, ROWS, dimensions, seed=2, layout_seed=7)
    if shuffle:
        np.random.default_rng(seed).shuffle(fitted.labels)
    k = L2X_K[name] if method == "l2x" else None
    data = fitted.frame, fitted.labels, test.frame, test.labels
    selected, result = measure(folder, *data, method=method, seed=seed, max_features=k)
    tpr, fdr = synthetic.discovery_rates(selected, test.relevant)
    return result | {"tpr": tpr, "fdr": fdr, "best": roc_auc_score(test.labels, test.ideal)}


def timing_job(folder):
    """Both methods, one after the other in one process."""
    return {m: synthetic_job("syn5", 11, m, 0, folder / m) for m in ("joint", "staged")}


def all_jobs():
    jobs = {}
    for seed in SEEDS:
        for name, dimensions in PAPER + VARIANTS:
            jobs[f"{name}-{dimensions}-{seed}"] = partial(
                synthetic_job, name, dimensions, "staged", seed
            )
        for name in SMALL:
            jobs[f"few-{name}-{seed}"] = partial(
                synthetic_job, name, 11, "staged", seed, rows=FEW_ROWS
            )
        jobs[f"shuffled-{seed}"] = partial(synthetic_job, "syn5", 11, "staged", seed, shuffle=True)
    jobs["timing"] = timing_job
    for method in ("l2x", "joint"):
        for name, dimensions in PAPER:
            jobs[f"{method}-{name}-{dimensions}"] = partial(
                synthetic_job, name, dimensions, method, 0
            )
    del jobs["joint-syn5-11"]  # The timing job trains it.
    return jobs


def averaged(results, work, name):
    """The mean of each figure over the seeds, and the mean Jaccard index between two seeds."""
    runs = [f"{name}-{seed}" for seed in SEEDS if f"{name}-{seed}" in results]
    means = {key: np.mean([results[run][key] for run in runs]) for key in results[runs[0]]}
    masks = [np.load(work / run / "selected.npy") for run in runs]
    overlaps = [jaccard(*pair) for pair in combinations(masks, 2)]
    return means | {"jaccard": np.mean(overlaps) if overlaps else np.nan}


def report(results, work):
    def rates(result):
        return f"{result['tpr']:.1f}/{result['fdr']:.1f}" if result else "not run"

    def ours(name):
        r = averaged(results, work, name)
        return [
            f"**{rates(r)}**",
            f"{r['masked']:.3f} ({r['best']:.3f})",
            f"{r['stability']:.2f}",
            f"{r['jaccard']:.2f}",
        ]

    write = partial(write_table, "benchmarks.md")
    header = ["Default", "Masked AUROC (best)", "Stability", "Jaccard"]
    results = results | {"joint-syn5-11": results.get("timing", {}).get("joint")}
    rows = []
    for index, (name, dimensions) in enumerate(PAPER):
        rivals = [rates(results.get(f"{m}-{name}-{dimensions}")) for m in ("joint", "l2x")]
        published = [figures.split()[index] for figures in PUBLISHED.values()]
        rows.append([name.title(), dimensions, *ours(f"{name}-{dimensions}"), *rivals, *published])
    write("paper", ["Set", "Dims", *header, "`joint`", "`l2x`", *PUBLISHED], rows)
    write("variants", ["Set", *header], [[f"`{n}`", *ours(f"{n}-{d}")] for n, d in VARIANTS])
    write("few", ["Set", *header], [[f"`{name}`", *ours(f"few-{name}")] for name in SMALL])

    shuffled = averaged(results, work, "shuffled")
    rows = [
        [
            "Shuffled labels",
            f"{shuffled['size']:.2f} features a row; {shuffled['warned']:.0%} of runs warn",
        ]
    ]
    if "timing" in results:
        joint, staged = (results["timing"][method]["seconds"] for method in ("joint", "staged"))
        figure = (
            f"{staged:.0f} s, against {joint:.0f} s for `joint`: {joint / staged:.1f} times faster"
        )
        rows.append(["Training time, Syn5 in 11 dimensions", figure])
    write("other", ["Check", "Result"], rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    results = run_jobs(all_jobs(), arguments)
    if not arguments.only:
        report(results, arguments.work)
