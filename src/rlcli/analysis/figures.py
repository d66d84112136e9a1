"""Pictures for print: learning curves, and the inside of a network."""

import math
from itertools import cycle
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlcli.analysis.curves import Chart, Curve
from rlcli.analysis.inspection import Inspection, Layer
from rlcli.errors import UserError
from rlcli.runs.durable import saving

FORMATS = (".png", ".svg", ".pdf")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe-Ito
DASHES = ("-", "--", ":", "-.")
ACROSS, MOST_TILES, MOST_BARS = 3, 64, 32
LETTERS_AN_INCH = 14  # of a legend
STYLE = matplotlib.rc_context(
    {
        "text.parse_math": False,  # a user's $ is a dollar
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)


@STYLE
def draw_chart(chart: Chart, path: Path) -> None:
    figure, panels = panels_of(len(chart.panels), width=5.2, height=3.9)
    for axes, (game, curves) in zip(panels, chart.panels.items(), strict=True):
        for curve in curves:
            _draw_curve(axes, curve, chart.labels.index(curve.label))
        for (name, score), dashes in zip(chart.baselines[game].items(), cycle(["--", ":", "-."])):
            axes.axhline(score, color="0.35", linestyle=dashes, lw=1, label=name)
        axes.set(title=game, xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_xlim(left=0)
        if chart.x_label == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.2)
    legend_below(figure)
    save(figure, path)


@STYLE
def draw_network(inspection: Inspection, path: Path) -> None:
    layers = [layer for layer in inspection.layers if layer.activations is not None]
    firsts = inspection.first_layers()
    if not (count := len(inspection.inputs) + len(firsts) + len(layers)):
        raise UserError("This policy has no kernel and no activations to draw.\nLeave out --out.")
    figure, panels = panels_of(count, width=4.2, height=3.4)
    free = iter(panels)
    for name, seen in inspection.inputs.items():
        _draw_array(next(free), seen, f"input of {name}", "gray")
    for layer in firsts:
        _draw_kernel(next(free), layer)
    for layer in layers:
        assert layer.activations is not None
        _draw_array(next(free), layer.activations, layer.name, "viridis")
    for axes in panels:
        axes.title.set_fontsize("medium")
    figure.suptitle(inspection.title)
    save(figure, path)


def panels_of(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    across = 2 if count == 4 else min(count, ACROSS)
    down = math.ceil(count / across)
    figure = Figure((across * width, down * height), layout="constrained")
    return figure, [figure.add_subplot(down, across, n + 1) for n in range(count)]


def legend_below(figure: Figure) -> None:
    """Put one legend under all the panels, and make the figure larger by what it needs."""
    lines = {
        str(line.get_label()): line
        for axes in figure.axes
        for line in axes.get_legend_handles_labels()[0]
    }
    width, height = figure.get_size_inches()
    columns = max(int(width * LETTERS_AN_INCH / (max(map(len, lines), default=0) + 8)), 1)
    legend = figure.legend(
        lines.values(),
        lines,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
    needed = legend.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
    figure.set_size_inches(max(width, needed.width + 0.2), height + needed.height)


def _draw_curve(axes: Axes, curve: Curve, index: int) -> None:
    colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]
    if curve.mean.low is not None:
        axes.fill_between(curve.x, curve.mean.low, curve.mean.high, color=colour, alpha=0.18, lw=0)
    for line in curve.seeds:
        if len(line.x) != len(curve.x) or (line.x != curve.x).any():
            axes.plot(*line, "-" if len(line.x) > 1 else ".", color=colour, alpha=0.4, lw=0.6)
    marker = "o" if len(curve.x) < 3 else ""
    axes.plot(curve.x, curve.mean.value, dashes, marker=marker, color=colour, label=curve.legend)


def _draw_kernel(axes: Axes, layer: Layer) -> None:
    """Draw a dense layer's matrix, or a mosaic of filters with each one's channels side by side."""
    if layer.filters is None:
        assert layer.matrix is not None
        weights, look = layer.matrix, {"aspect": "auto", "xlabel": "inputs", "ylabel": "units"}
    else:
        weights = _mosaic(np.array([_mosaic(f, len(f)) for f in layer.filters[:MOST_TILES]]))
        look = {"facecolor": "0.4"}
        axes.spines[:].set_visible(False)
    limit = np.nanmax(np.abs(weights))
    axes.figure.colorbar(axes.imshow(weights, "RdBu_r", vmin=-limit, vmax=limit))
    axes.set(title=f"weights of {layer.name}", xticks=[], yticks=[], **look)


def _draw_array(axes: Axes, array: np.ndarray, title: str, colours: str) -> None:
    """Draw maps of [channels, height, width] as a mosaic, and a vector as bars."""
    if array.ndim > 1:
        array = array.reshape(-1, *array.shape[-2:])
        shown = f" (the first {MOST_TILES})" * (len(array) > MOST_TILES)
        axes.imshow(_mosaic(array[:MOST_TILES]), colours)
        axes.set_axis_off()
        axes.set_title(title + shown)
        return
    axes.bar(range(len(array)), array, 1 if len(array) > MOST_BARS else 0.8, color=COLOURS[0])
    axes.locator_params("x", integer=True, prune="both" if len(array) < 8 else None)
    axes.set(title=title, xlim=(-1, len(array)))


def _mosaic(tiles: np.ndarray, across: int | None = None) -> np.ndarray:
    """Lay tiles out with a blank line between them: about square, or with so many `across`."""
    count, height, width = tiles.shape
    across = across or math.ceil(math.sqrt(count * height / width))
    gaps = ((0, -count % across), (0, 1), (0, 1))
    padded = np.pad(tiles.astype(float), gaps, constant_values=np.nan)
    rows = padded.reshape(-1, across, height + 1, width + 1).swapaxes(1, 2)
    return rows.reshape(-1, across * (width + 1))


def save(figure: Figure, path: Path) -> None:
    with saving(path) as draft:
        figure.savefig(draft, dpi=150)
