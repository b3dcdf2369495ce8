"""The report's charts, as SVG data URLs. The browser draws their text, so any script shows."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from invase_service.auditing.scores import TAIL
from invase_service.bundle.audit import Metrics
from invase_service.bundle.manifest import Manifest
from invase_service.core.steps import measure
from invase_service.plots import drawing
from invase_training.audit.reason_summary import ReasonSummary

BLUE, ORANGE, GREY = "#1f63b5", "#c2570c", "#777777"


def curve(manifest: Manifest) -> str:
    figure, axes = _figure("Mean number selected", "Divergence from the full prediction, nats")
    points = manifest.curve
    axes.plot(
        [p.features_per_row for p in points],
        [p.divergence for p in points],
        "o-",
        color=BLUE,
        label="Penalties tried",
    )
    chosen = min(points, key=lambda point: abs(point.penalty - manifest.settings.penalty))
    axes.plot(
        chosen.features_per_row,
        chosen.divergence,
        "o",
        color=ORANGE,
        markersize=14,
        fillstyle="none",
        markeredgewidth=2.5,
        label="Chosen",
    )
    axes.set_ylim(0, 1.15 * max(1e-4, *(point.divergence for point in points)))
    axes.legend(frameon=False)
    return _data_url(figure)


def sizes(metrics: Metrics) -> str:
    figure, axes = _figure("Number selected", "Share of those held out")
    axes.bar(range(len(metrics.selection_sizes)), metrics.selection_sizes, color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _data_url(figure)


def patches(metrics: Metrics, grid: int) -> str:
    figure, axes = _figure("Column", "Row")
    rates = np.reshape(list(metrics.selection_rates.values()), (grid, grid))
    figure.colorbar(
        axes.imshow(rates, cmap="Blues", vmin=0), format=PercentFormatter(1, decimals=0)
    )
    return _data_url(figure)


def tails(manifest: Manifest, metrics: Metrics) -> str:
    """Values over the interval are drawn upward, and those under it downward."""
    figure, axes = _figure("Predicted value", "Values under and over the interval")
    axes.axhspan(-TAIL, TAIL, color=GREY, alpha=0.15, linewidth=0, label="5% on each side")
    axes.axhline(0, color=GREY, linewidth=0.8)
    for name, style, colour in [("full", "s--", ORANGE), ("masked", "o-", BLUE)]:
        if name in manifest.intervals:
            groups = getattr(metrics, name).tails
            at = [group.predicted for group in groups]
            axes.plot(at, [g.above for g in groups], style, color=colour, label=name.title())
            axes.plot(at, [-g.below for g in groups], style, color=colour)
    reach = max(3 * TAIL, *(1.4 * abs(end) for end in axes.get_ylim()))
    axes.set_ylim(-reach, reach)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], symmetric=True))
    axes.yaxis.set_major_formatter(
        lambda share, _: f"{abs(share):.0%}" + " over" * int(share > 0) + " under" * int(share < 0)
    )
    axes.legend(frameon=False, ncols=3, loc="upper center")
    return _data_url(figure)


def calibration(manifest: Manifest, metrics: Metrics) -> str:
    if manifest.intervals:
        return tails(manifest, metrics)
    figure, axes = _figure("Stated probability", "Observed frequency")
    axes.plot([0, 1], [0, 1], ":", color=GREY, label="Perfect")
    axes.plot(*np.transpose(metrics.full.calibration), "s--", color=ORANGE, label="Full")
    axes.plot(*np.transpose(metrics.masked.calibration), "o-", color=BLUE, label="Masked")
    axes.legend(frameon=False)
    return _data_url(figure)


def frequency(reasons: ReasonSummary) -> str:
    figure = Figure(figsize=(8, 0.4 + drawing.height(len(reasons.shares))), layout="constrained")
    drawing.frequency(figure.add_subplot(), reasons.shares, measure(reasons.toward))
    return _data_url(figure)


def trends(reasons: ReasonSummary) -> str:
    rows = (len(reasons.trends) + 1) // 2
    figure = Figure(figsize=(9, 3.2 * rows), layout="constrained")
    # Panels of their own, so that one's long labels do not squeeze the one above it.
    panels = figure.subfigures(rows, 2, squeeze=False, wspace=0.04, hspace=0.04).flat
    for panel, trend in zip(panels, reasons.trends, strict=False):
        drawing.means(panel.add_subplot(), trend, measure(reasons.toward))
    return _data_url(figure)


def _figure(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _data_url(figure: Figure) -> str:
    file = io.BytesIO()
    # With no date and no random ids, the same seed gives the same bundle, byte for byte.
    with (
        matplotlib.rc_context({"svg.hashsalt": "invase", "svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
