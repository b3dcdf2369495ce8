"""The charts, on matplotlib axes. The training report draws with these too."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from invase_service.arrays import Floats
from invase_service.errors import printable
from invase_service.plots.summaries import (
    ATTRIBUTION_NAMES,
    FeatureEffects,
    FeatureShare,
    FeatureSize,
    Trend,
    ValueBin,
    trend,
)
from invase_service.results.waterfall import GREY, LOWERS, RAISES, Step, number_format

INK, SLATE, FAINT = "#1b1f24", "#55657a", "#e3e6ea"
# Otherwise matplotlib reads what lies between two dollar signs as a formula.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_SECONDS_A_DAY = 86_400


def new_axes(rows: int | None = None) -> Axes:
    from matplotlib import pyplot

    size = (7, 4) if rows is None else (8.5, height(rows))
    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def height(rows: int) -> float:
    """In inches, for a chart of that many bars."""
    return 1.1 + 0.38 * rows


def image(ax: Axes, pixels: Any, measure: str) -> None:
    ax.imshow(pixels)
    ax.set_axis_off()
    ax.set_title(f"Points of {measure}: orange adds, blue takes away", fontsize=10, **_PLAIN)


def waterfall(ax: Axes, steps: list[Step], measure: str) -> None:
    for row, step in enumerate(steps):
        if step.colour:
            ax.barh(row, step.end - step.start, 0.62, left=step.start, color=step.colour)
        else:
            ax.plot(step.end, row, "D", color=INK, markersize=7)
        if row:
            ax.plot([step.start] * 2, [row - 1, row], color=GREY, linewidth=0.8, zorder=0.9)
        weight = "normal" if step.colour else "bold"
        _note(ax, step.amount, max(step.start, step.end), row, 8, weight=weight)
    _rows(ax, [step.text for step in steps], 52)
    for label in ax.get_yticklabels()[:: len(steps) - 1]:
        label.set_fontweight("bold")
    low, high = min(step.end for step in steps), max(step.end for step in steps)
    span = high - low or abs(high) or 1
    room = 0.06 + 0.026 * max(len(step.amount) for step in steps)
    # The room for the amounts has no ticks, since it may lie past a probability of 1.
    ax.set_xlim(low - 0.05 * span, high + 0.05 * span)
    _numbers(ax.xaxis, 6 if len(steps[0].amount) < 7 else 3)
    left, right = ax.get_xlim()
    ax.set_xticks([tick for tick in ax.get_xticks() if left <= tick <= right])
    ax.set_xlim(left, high + room * span)
    ax.set_xlabel(measure[0].upper() + measure[1:], **_PLAIN)


def frequency(ax: Axes, shares: list[FeatureShare], measure: str) -> None:
    rows = range(len(shares))
    ax.barh(rows, [-s.lowers for s in shares], 0.62, color=LOWERS, label="Lowers it")
    ax.barh(rows, [s.raises for s in shares], 0.62, color=RAISES, label="Raises it")
    for row, share in enumerate(shares):
        for side, size in [(-1, share.lowers), (1, share.raises)]:
            if size:
                _note(ax, f"{size:.0%}" if size >= 0.01 else "<1%", side * size, row, 4 * side)
    _rows(ax, [share.name for share in shares], 34)
    reach = 1.2 * max(max(share.raises, share.lowers) for share in shares)
    ax.set_xlim(-reach, reach)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{round(abs(100 * x), 2):g}%"))
    ax.set_xlabel("Share of cases in which it is a reason")
    ax.set_title(f"What moves the {measure}", pad=24, fontsize=11, weight="bold", **_PLAIN)
    ax.legend(ncols=2, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), borderpad=0,
              borderaxespad=0.2)  # fmt: skip


def importance(
    ax: Axes, sizes: list[FeatureSize], measure: str, attribution: str, narrow: bool = False
) -> None:
    largest = sizes[0].size
    # Orange and blue stand for directions, and a size has none.
    ax.barh(range(len(sizes)), [size for _, size in sizes], 0.62, color=SLATE)
    for row, (_, size) in enumerate(sizes):
        _note(ax, format(size, number_format(largest)), size, row, 4)
    _rows(ax, [name for name, _ in sizes], 18 if narrow else 34)
    ax.set_xlim(0, (1.4 if narrow else 1.15) * largest)
    _numbers(ax.xaxis, 2 if narrow else 6)
    source = f"({ATTRIBUTION_NAMES[attribution]})"
    ax.set_xlabel(("\n" if narrow else " ").join(["Mean absolute effect", source]))
    title = _wrapped(f"What moves the {measure}", 22 if narrow else 70, 3)
    ax.set_title(title, fontsize=11, weight="bold", **_PLAIN)


def dots(ax: Axes, column: FeatureEffects, measure: str) -> None:
    """Every instance, under the means."""
    summary = trend(column, fewest=1)
    strip = means(ax, summary, measure, spread=False)
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(column.values))
    missing, states = np.isnan(column.values), np.zeros(len(column.values))
    for place, instances in enumerate(column.states().values()):
        states[instances] = place
    style: dict[str, Any] = {
        "s": 16,
        "alpha": 0.55 if len(missing) < 1000 else 0.2,
        "linewidths": 0,
    }
    colours = np.where(column.effects >= 0, RAISES, LOWERS)
    if column.categories is None:
        ax.scatter(_placed(column.values[~missing], column.is_date), column.effects[~missing],
                   c=colours[~missing], **style)  # fmt: skip
        if strip:
            strip.scatter(
                (states + jitter)[missing], column.effects[missing], c=colours[missing], **style
            )
        return
    places = {group.value: row for row, group in enumerate(summary.groups)}
    rows = np.array([places.get(value, np.nan) for value in column.values])
    rows[missing] = len(places) + states[missing]
    ax.scatter(column.effects, rows + jitter, c=colours, **style)
    if len(places) < len(column.categories):
        note = f"The {len(places)} commonest of {len(column.categories):,}"
        ax.set_ylabel(note, color=GREY)


def means(
    ax: Axes, summary: Trend, measure: str, spread: bool = True, narrow: bool = False
) -> Axes | None:
    """Returns the strip for missing and special values, if ordered values needed one."""
    ax.set_title(_wrapped(summary.name, 24 if narrow else 40), fontsize=11, weight="bold", **_PLAIN)
    effect = _wrapped(f"Effect on the {measure}", 26 if narrow else 30 if spread else 44)
    states = list(summary.states.values())
    mark: dict[str, Any] = {"color": INK, "markersize": 5, "ecolor": GREY, "zorder": 3}
    if summary.categories is not None:
        _, centres, spreads = _arrays(summary.groups + states)
        ax.errorbar(centres, range(len(centres)), xerr=spreads if spread else None, fmt="o", **mark)
        names = ["(missing)" if name == "missing" else name for name in summary.states]
        _rows(ax, summary.categories + names, 16 if narrow else 22, 1 + (len(centres) < 8))
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.set_xlabel(effect, **_PLAIN)
        _numbers(ax.xaxis, 3 if narrow else 4)
        return None

    values, centres, spreads = _arrays(summary.groups)
    values = _placed(values, summary.is_date)
    ax.plot(values, centres, "o-", color=INK, markersize=4, linewidth=1.4, zorder=3)
    if spread:
        ax.fill_between(values, centres - spreads, centres + spreads, color=LOWERS, alpha=0.2, lw=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_ylabel(effect, **_PLAIN)
    _numbers(ax.yaxis, 6)
    if not summary.groups:
        ax.set_xticks([])
    elif summary.is_date:
        calendar: Any = dates
        locator = calendar.AutoDateLocator(minticks=2 if narrow else 3, maxticks=5 if narrow else 7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(calendar.ConciseDateFormatter(locator))
    else:
        _numbers(ax.xaxis, 3 if narrow else 5 if spread else 8)
    if not states:
        return None
    width, (_, centres, spreads) = min(0.12 * len(states), 0.4), _arrays(states)
    strip = ax.inset_axes((1.05, 0, width, 1), sharey=ax, xlim=(-0.5, len(states) - 0.5))
    strip.errorbar(range(len(states)), centres, spreads * spread, fmt="o", **mark)
    strip.axhline(0, color=GREY, linewidth=0.8)
    names = [_wrapped(name, 24, 1) for name in summary.states]
    tilt: dict[str, Any] = {} if names == ["missing"] else {"rotation": 40, "ha": "right"}
    strip.set_xticks(range(len(states)), names, **tilt, **_PLAIN)
    strip.tick_params(left=False, labelleft=False)
    strip.spines[["top", "right", "left"]].set_visible(False)
    return strip


def _arrays(groups: list[ValueBin]) -> Floats:
    return np.reshape(np.array(groups, dtype=float), (-1, 3)).T


def _placed(values: Floats, is_date: bool) -> Floats:
    """Matplotlib counts dates in days since 1970."""
    return values / _SECONDS_A_DAY if is_date else values


def _rows(ax: Axes, texts: list[str], width: int, lines: int = 2) -> None:
    labels = [_wrapped(text, width, lines) for text in texts]
    ax.set_yticks(range(len(texts)), labels, linespacing=1, **_PLAIN)
    ax.set_ylim(len(texts) - 0.4, -0.6)
    ax.tick_params(left=False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(axis="x", color=FAINT)
    ax.set_axisbelow(True)


def _note(ax: Axes, text: str, x: float, row: int, offset: int, **style: Any) -> None:
    side = "left" if offset > 0 else "right"
    ax.annotate(
        text, (x, row), (offset, 0), textcoords="offset points", ha=side, va="center", **style
    )


def _numbers(axis: Any, most: int) -> None:
    """The number in full on each tick, with no offset or exponent to find in a corner."""

    def text(number: float, _: int) -> str:
        is_large = max(abs(axis.get_view_interval())) >= 1e4  # Years take no comma.
        return format(number, "z,.12g" if is_large else "z.8g")

    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(text))


def _wrapped(text: str, width: int, lines: int = 2) -> str:
    """Long text loses its middle, since a sentence ends with the value."""
    text, kept = printable(text, len(text)), width * lines
    wrapped = textwrap.wrap(text, width)
    while len(wrapped) > lines:
        kept -= 2
        wrapped = textwrap.wrap(f"{text[: kept // 2]}…{text[-kept // 2 :]}", width)
    return "\n".join(wrapped)
