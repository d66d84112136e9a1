"""Draws the learning curves of `rlcli plot`, in the terminal or into a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import plotext
from matplotlib.ticker import MaxNLocator
from rich.text import Text

from rlcli.analysis.curves import Chart, Curve, chart_of
from rlcli.analysis.figures import FORMATS, draw_chart
from rlcli.analysis.results import find_configurations
from rlcli.analysis.statistics import CONFIDENCE
from rlcli.cli.views.console import console, errors
from rlcli.runs.durable import check_writable
from rlcli.settings.fields import number

COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue")
MARKS = "•x+o*#"  # they tell curves apart where there is no colour
DOT = "·"
NARROWEST, WIDEST, HEIGHT = 32, 120, 18
IN_ASCII = str.maketrans("•·─│┌┐└┘┤┬├┴┼", "@.-|+++++++++")


def run_plot(paths: Sequence[Path], out: Path | None, column: str | None, over: str) -> None:
    if out:
        check_writable(out, FORMATS)
    configurations, notes = find_configurations(paths)
    chart, left_out = chart_of(configurations, column, over)
    if out:
        draw_chart(chart, out)
        console.print(f"Plot: {out}")
    else:
        for game, curves in chart.panels.items():
            console.print(f"{game}: {chart.y_label} over {chart.x_label}", style="bold")
            _print_panel(chart, curves, chart.baselines[game])
    band = "Bands are" if out else "Dots bound"
    console.print(f"Lines are means over seeds. {band} {CONFIDENCE:.0%} bootstrap intervals.")
    for note in notes + left_out:
        errors.print(note, style="yellow")


def _print_panel(chart: Chart, curves: Sequence[Curve], baselines: Mapping[str, float]) -> None:
    plotext.terminal.limit(False, False)
    figure, width, legend = plotext.figure, min(max(console.width, NARROWEST), WIDEST), []
    figure.clear()
    figure.theme("colorless")
    figure.plot_size(width, HEIGHT)
    faint, bold = [], []
    for curve in curves:
        index = chart.labels.index(curve.label)
        colour, mark = COLOURS[index % len(COLOURS)], MARKS[(index + index // 6) % len(MARKS)]
        legend.append(Text(f"  {mark * 3} {curve.legend}", colour))
        bounds = [(curve.x, y) for y in curve.mean[1:] if y is not None]
        faint += [(line, DOT, colour) for line in (bounds if len(curve.x) else curve.seeds)]
        bold.append(((curve.x, curve.mean.value), mark, colour))
    ends = np.array([0, max(line.x[-1] for curve in curves for line in curve.seeds)])
    for name, score in baselines.items():
        legend.append(Text(f"  --- {name}"))
        faint.append(((ends, np.full(2, score)), "-", "default"))
    lines = [line for line in faint + bold if len(line[0][0])]
    for (x, y), mark, colour in lines:
        marker = plotext.marker(mark, plotext.pixel(colour))
        figure.draw(figure.signal(x.tolist(), y.tolist(), marker=marker).lines(mark != DOT))
    for axis, count in enumerate((width // 16, HEIGHT // 3)):
        values = [value for line, *_ in lines for value in line[axis]]
        ticks = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(min(values), max(values))
        ticks = [tick for tick in map(float, ticks) if min(values) <= tick <= max(values)]
        figure.ruler(axis).ticks(ticks, list(map(number, ticks)))
    drawn = [Text.from_ansi(figure.build().string().rstrip()), *legend]
    for text in drawn if console.options.ascii_only else ():
        text.plain = text.plain.translate(IN_ASCII)
    console.print(*drawn, sep="\n", end="\n\n")
