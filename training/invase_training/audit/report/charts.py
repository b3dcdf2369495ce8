"""The charts that only training's report has."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from invase_service.bundle.audit_records import Metrics
from invase_service.evaluation.report.charts import BLUE, ORANGE, WIDTH, data_url, new_figure
from invase_service.plots import drawing
from invase_service.plots.summaries import Trend
from invase_training.audit.trade_off import Point


def curve(points: list[Point], metrics: Metrics) -> str:
    """The fidelity-sparsity curve. A ring marks the audited model."""
    figure, axes = new_figure("Mean number selected", "Share kept")
    fidelity = metrics.fidelity
    kept = [fidelity.kept(point.divergence) for point in points]
    axes.plot([point.size for point in points], kept, "o-", color=BLUE)
    audited = fidelity.kept(fidelity.served)
    axes.plot(
        metrics.features_per_row,
        audited,
        "o",
        color=ORANGE,
        markersize=14,
        fillstyle="none",
        markeredgewidth=2.5,
        clip_on=False,
    )
    axes.set_ylim(max(-0.05, min(0.8, audited, *kept) - 0.1), 1.03)
    axes.margins(x=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return data_url(figure)


def sizes(metrics: Metrics) -> str:
    figure, axes = new_figure("Number selected", "Share of those held out")
    axes.bar(range(len(metrics.selection_sizes)), metrics.selection_sizes, color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return data_url(figure)


def patches(metrics: Metrics, grid: int) -> str:
    figure, axes = new_figure("Column", "Row")
    rates = np.reshape(list(metrics.selection_rates.values()), (grid, grid))
    figure.colorbar(
        axes.imshow(rates, cmap="Blues", vmin=0), format=PercentFormatter(1, decimals=0)
    )
    return data_url(figure)


def trend(effects: Trend, measure: str) -> str:
    figure = Figure(figsize=(WIDTH, 3.2), layout="constrained")
    drawing.means(figure.add_subplot(), effects, measure, narrow=True)
    return data_url(figure)
