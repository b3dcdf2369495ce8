"""The charts that only training's report has."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from invase_service.auditing.report.charts import BLUE, ORANGE, data_url, new_figure
from invase_service.bundle.audit import Metrics
from invase_service.bundle.manifest import Manifest
from invase_service.core.steps import measure
from invase_service.plots import drawing
from invase_training.audit.reason_summary import ReasonSummary


def curve(manifest: Manifest) -> str:
    figure, axes = new_figure("Mean number selected", "Divergence from the full prediction, nats")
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
    return data_url(figure)


def sizes(metrics: Metrics) -> str:
    figure, axes = new_figure("Number selected", "Share of those held out")
    axes.bar(range(len(metrics.selection_sizes)), metrics.selection_sizes, color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return data_url(figure)


def patches(metrics: Metrics, grid: int) -> str:
    figure, axes = new_figure("Column", "Row")
    rates = np.reshape(list(metrics.selection_rates.values()), (grid, grid))
    figure.colorbar(
        axes.imshow(rates, cmap="Blues", vmin=0), format=PercentFormatter(1, decimals=0)
    )
    return data_url(figure)


def frequency(reasons: ReasonSummary) -> str:
    figure = Figure(figsize=(8, 0.4 + drawing.height(len(reasons.shares))), layout="constrained")
    drawing.frequency(figure.add_subplot(), reasons.shares, measure(reasons.toward))
    return data_url(figure)


def trends(reasons: ReasonSummary) -> str:
    rows = (len(reasons.trends) + 1) // 2
    figure = Figure(figsize=(9, 3.2 * rows), layout="constrained")
    # Panels of their own, so that one's long labels do not squeeze the one above it.
    panels = figure.subfigures(rows, 2, squeeze=False, wspace=0.04, hspace=0.04).flat
    for panel, trend in zip(panels, reasons.trends, strict=False):
        drawing.means(panel.add_subplot(), trend, measure(reasons.toward))
    return data_url(figure)
