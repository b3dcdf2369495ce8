"""Are selections right on synthetic sets? Updates the benchmarks page, and can resume."""

from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

import synthetic
from harness import argument_parser, run_jobs, selections, stability, write_table
from invase_training import train

PUBLISHED_METHODS = ["joint", "l2x"]
ROWS, FEW_ROWS = 10_000, 500
PAPER = [(name, dimensions) for dimensions in (11, 100) for name in synthetic.PAPER]
VARIANTS = [(name, 11) for name in synthetic.VARIANTS]
SMALL = synthetic.PAPER + synthetic.VARIANTS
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


def measure(folder, frame, labels, test_frame, test_labels, **options):
    explainer = train(frame.assign(label=labels), target="label", out=folder, **options)
    explanations = explainer.explain(test_frame)
    selected = selections(explainer, explanations)

    def auroc(field):
        return roc_auc_score(
            test_labels, [getattr(e, field).probabilities["1"] for e in explanations]
        )

    return selected, {
        "size": selected.sum(1).mean(),
        "masked": auroc("masked_prediction"),
        "full": auroc("full_prediction"),
        "stability": stability(explainer, test_frame),
        "warned": any(w.code == "weak_model" for w in explanations[0].warnings),
    }


def synthetic_job(name, dimensions, method, folder, shuffle=False, rows=ROWS):
    fitted = synthetic.generate(name, rows, dimensions, seed=1, layout_seed=7)
    test = synthetic.generate(name, ROWS, dimensions, seed=2, layout_seed=7)
    if shuffle:
        np.random.default_rng(0).shuffle(fitted.labels)
    k = L2X_K[name] if method == "l2x" else None
    data = fitted.frame, fitted.labels, test.frame, test.labels
    selected, result = measure(folder, *data, method=method, max_features=k)
    tpr, fdr = synthetic.discovery_rates(selected, test.relevant)
    return result | {"tpr": tpr, "fdr": fdr, "best": roc_auc_score(test.labels, test.ideal)}


def all_jobs():
    jobs = {"shuffled": partial(synthetic_job, "syn5", 11, "staged", shuffle=True)}
    for name, dimensions in PAPER + VARIANTS:
        jobs[f"staged-{name}-{dimensions}"] = partial(synthetic_job, name, dimensions, "staged")
    for name in SMALL:
        jobs[f"few-{name}"] = partial(synthetic_job, name, 11, "staged", rows=FEW_ROWS)
    for method in PUBLISHED_METHODS:
        for name, dimensions in PAPER:
            jobs[f"{method}-{name}-{dimensions}"] = partial(synthetic_job, name, dimensions, method)
    return jobs


def rates(result):
    return f"{result['tpr']:.1f}/{result['fdr']:.1f}"


def mean_rates(pairs):
    return "{:.1f}/{:.1f}".format(*np.mean([[float(n) for n in p.split("/")] for p in pairs], 0))


def report(results):
    def ours(name):
        r = results[name]
        return [f"**{rates(r)}**", f"{r['masked']:.3f} ({r['best']:.3f})", f"{r['stability']:.2f}"]

    write = partial(write_table, "benchmarks.md")
    header, rows = ["Default", "Masked AUROC (best)", "Stability"], []
    for dimensions in (11, 100):
        others = []
        for name in synthetic.PAPER:
            published = [
                rates(results[f"{method}-{name}-{dimensions}"]) for method in PUBLISHED_METHODS
            ]
            at = PAPER.index((name, dimensions))
            others.append(published + [figures.split()[at] for figures in PUBLISHED.values()])
            rows.append(
                [name.title(), dimensions, *ours(f"staged-{name}-{dimensions}"), *others[-1]]
            )
        rows.append(["Mean", dimensions, "", "", "", *map(mean_rates, zip(*others, strict=True))])
    write("paper", ["Set", "Dims", *header, "`joint`", "`l2x`", *PUBLISHED], rows)
    write("variants", ["Set", *header], [[f"`{n}`", *ours(f"staged-{n}-{d}")] for n, d in VARIANTS])
    write("few", ["Set", *header], [[f"`{name}`", *ours(f"few-{name}")] for name in SMALL])
    shuffled = results["shuffled"]
    warning = "with" if shuffled["warned"] else "without"
    figure = f"{shuffled['size']:.2f} features a row, {warning} the warning `weak_model`"
    write("other", ["Check", "Result"], [["Syn5 with its labels shuffled", figure]])


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    results = run_jobs(all_jobs(), arguments)
    if not arguments.only:
        report(results)
