"""`Explainer` against LightGBM's TreeSHAP, on one row and a frame. Updates the benchmarks page."""

import json
import time
from functools import partial

import lightgbm
import numpy as np

import suite
from harness import LIGHTGBM, argument_parser, median_and_range, run_jobs, write_table
from invase_service import Explainer
from invase_service.loading import load_version
from invase_service.modalities.modality import Limits
from invase_training import train

ROWS, FRAME_ROWS, PEER_ROWS, ROUNDS = 300, 5000, 300, 5
# Each measure, and what it is compared with.
TITLES = {
    "selection": ("One row with a selection's reasons", "TreeSHAP"),
    "shap": ("One row with estimated SHAP values", "TreeSHAP"),
    "plain": ("One row without reasons", "TreeSHAP"),
    "exact": ("One row of that LightGBM, with its exact SHAP values", "TreeSHAP"),
    "frame": ("`explain_frame`", "TreeSHAP frame"),
    "frame reasons": ("`explain_frame` with three reasons", "TreeSHAP frame"),
}


def microseconds(call, arguments, rows):
    start = time.process_time()
    for argument in arguments:
        call(argument)
    return 1e6 * (time.process_time() - start) / rows


def measure(data, work, name, folder):
    """CPU microseconds a row, on one thread. The measures take turns."""
    table = suite.load(data, name)
    kind = lightgbm.LGBMRegressor if table.task == "regression" else lightgbm.LGBMClassifier
    peer = kind(**LIGHTGBM).fit(table.frame, table.labels)
    ours = Explainer.load(suite.trained(table, work))
    # The effort changes the selections' sizes, but nothing else that this row does.
    version = train(table.frame, model=peer, out=folder / "native", effort=0.2).version
    native = Explainer(*load_version(folder / "native" / version, Limits(threads=1)))

    test = table.test
    rows = json.loads(test[:ROWS].to_json(orient="records"))
    codes = test.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy(float)
    frame = test.sample(FRAME_ROWS, replace=len(test) < FRAME_ROWS, random_state=0)
    frame = frame.astype(dict.fromkeys(test.select_dtypes("category"), "str"))
    tree_shap = partial(peer.booster_.predict, pred_contrib=True, num_threads=1)
    calls = {
        "TreeSHAP": (tree_shap, codes[:ROWS, None], ROWS),
        "selection": (partial(ours.explain, reasons=True), rows, ROWS),
        "shap": (partial(ours.explain, reasons=True, attribution="shap"), rows, ROWS),
        "plain": (ours.explain, rows, ROWS),
        "exact": (partial(native.explain, reasons=True), rows, ROWS),
        "TreeSHAP frame": (tree_shap, [codes[:PEER_ROWS]], PEER_ROWS),
        "frame": (ours.explain_frame, [frame], FRAME_ROWS),
        "frame reasons": (partial(ours.explain_frame, reasons=3), [frame], FRAME_ROWS),
    }
    rounds = [[microseconds(*call) for call in calls.values()] for _ in range(ROUNDS)]
    return dict(zip(calls, np.median(rounds, 0), strict=True))


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    job = partial(measure, arguments.data, arguments.work)
    jobs = {f"in-process-{name}": partial(job, name) for name in suite.TIMED}
    results = run_jobs(jobs, arguments).values()
    lines = [
        [
            title,
            median_and_range([r[key] for r in results], ",.1f" if "frame" in key else ",.0f"),
            median_and_range(
                [r[peer] / r[key] for r in results], ".0f" if "frame" in key else ".2f"
            ),
        ]
        for key, (title, peer) in TITLES.items()
    ]
    write_table(
        "benchmarks.md", "in-process", ["Work", "µs a row", "Times TreeSHAP's speed"], lines
    )
