"""Both reports' charts, as SVG data URLs. The browser draws their text, so any script shows."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from invase_service.bundle.audit_records import Metrics
from invase_service.bundle.manifest import Manifest
from invase_service.evaluation.metrics import TAIL
from invase_service.evaluation.results import FileMetrics
from invase_service.plots import drawing
from invase_service.plots.summaries import FeatureSize

BLUE, ORANGE, GREY = "#1f63b5", "#c2570c", "#777777"
# In inches. A chart this narrow fits a phone with its text at full size.
WIDTH = 3.7


def tails(manifest: Manifest, metrics: Metrics | FileMetrics) -> str:
    """Values over the interval are drawn upward, and those under it downward."""
    figure, axes = new_figure("Predicted value", "Values under and over the interval")
    axes.axhspan(-TAIL, TAIL, color=GREY, alpha=0.15, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    for name, style, colour in [("full", "s--", ORANGE), ("masked", "o-", BLUE)]:
        if name in manifest.intervals:
            groups = getattr(metrics, name).tails
            at = [group.predicted for group in groups]
            axes.plot(at, [g.above for g in groups], style, color=colour, label=name.title())
            axes.plot(at, [-g.below for g in groups], style, color=colour)
    limit = max(3 * TAIL, *(1.4 * abs(end) for end in axes.get_ylim()))
    axes.set_ylim(-limit, limit)
    axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], symmetric=True))
    axes.yaxis.set_major_formatter(
        lambda share, _: f"{abs(share):.0%}" + " over" * int(share > 0) + " under" * int(share < 0)
    )
    axes.legend(frameon=False, ncols=2, loc="upper center")
    return data_url(figure)


def calibration(manifest: Manifest, metrics: Metrics | FileMetrics) -> str:
    if manifest.intervals:
        return tails(manifest, metrics)
    figure, axes = new_figure("Stated probability", "Observed frequency")
    axes.plot([0, 1], [0, 1], ":", color=GREY, label="Perfect")
    axes.plot(*np.transpose(metrics.full.calibration), "s--", color=ORANGE, label="Full")
    axes.plot(*np.transpose(metrics.masked.calibration), "o-", color=BLUE, label="Masked")
    axes.legend(frameon=False)
    return data_url(figure)


def importance(sizes: list[FeatureSize], measure: str, attribution: str) -> str:
    figure = Figure(figsize=(WIDTH, 1.3 + 0.32 * len(sizes)), layout="constrained")
    drawing.importance(figure.add_subplot(), sizes, measure, attribution, narrow=True)
    return data_url(figure)


def new_figure(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, 3), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def data_url(figure: Figure) -> str:
    file = io.BytesIO()
    # With no date and no random ids, the same seed gives the same bundle, byte for byte.
    with (
        matplotlib.rc_context({"svg.hashsalt": "invase", "svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(
            file, format="svg", transparent=True, metadata={"Date": None, "Creator": None}
        )
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
