"""Where the command line prints. Nothing is read as markup, so users' text stays text."""

import shlex
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
is_live = console.is_terminal and not console.is_dumb_terminal


def table(*headings: str, numbers: bool = False) -> Table:
    """Make a table. With `numbers`, all columns but the first are aligned to the right."""
    columns = (
        Column(heading, justify="right" if numbers and index else "left", overflow="fold")
        for index, heading in enumerate(headings)
    )
    return Table(*columns, box=box.SIMPLE, pad_edge=False, collapse_padding=numbers)


def number(value: float | None, decimals: int = 2) -> str:
    """Return a figure as people read it, or a dash where there is none."""
    if value is None:
        return "-"
    if abs(value) >= 1000 or value == round(value):
        return f"{round(value):,}"
    return f"{value:.{decimals}f}" if abs(value) >= 1 else f"{value:.3g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def quoted(path: Path) -> str:
    return shlex.quote(str(path))
