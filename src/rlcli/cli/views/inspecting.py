"""Prints the settings and layers of a checkpoint for `rlcli inspect`, and writes its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.columns import Columns
from rich.table import Table
from rich.text import Text

from rlcli.analysis.figures import FORMATS, draw_network
from rlcli.analysis.inspection import Inspection, inspect
from rlcli.cli.views import reports
from rlcli.cli.views.console import console, errors, table
from rlcli.errors import UserError
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.settings import InspectSettings
from rlcli.runs import folder
from rlcli.runs.durable import check_writable, saving
from rlcli.runs.parts import Parts
from rlcli.settings.fields import as_flag_value

STATISTICS: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}


def run_inspect(
    checkpoint: Path | None,
    settings: InspectSettings,
    given: Parts,
    *,
    out: Path | None,
    npz: Path | None,
    layers: Sequence[str],
) -> None:
    if layers and not npz:
        raise UserError("--layer chooses what --npz writes.\nAdd --npz FILE.npz.")
    for path, formats in ((out, FORMATS), (npz, (".npz",))):
        if path:
            check_writable(path, formats)
    saved = SavedPolicy(checkpoint or folder.newest(), given)
    inspection = inspect(saved, settings)
    arrays = inspection.arrays(layers)
    values = sorted(saved.settings.flat().items())
    pairs = (Text.assemble((f"{k} ", "dim"), as_flag_value(v) or "none") for k, v in values)
    if inspection.evaluation:
        console.print(reports.heading(inspection.evaluation), end="\n\n")
    else:
        console.print(inspection.title, style="bold")
        console.print(f"Checkpoint: {saved.folder}", end="\n\n")
    console.print(Columns(pairs, column_first=True, padding=(0, 2)), soft_wrap=False)
    console.print(_layers(inspection), soft_wrap=False)
    count = sum(array.size for layer in inspection.layers for array in layer.weights.values())
    when = f" Activations are at step {inspection.step} of an episode."
    console.print(f"{count:,} parameters.{when if inspection.evaluation else ''}")
    if inspection.problem:
        errors.print("Activations need the game, which cannot be played here.", style="yellow")
        errors.print(inspection.problem)
    if out:
        draw_network(inspection, out)
    console.print(f"Picture: {out}" if out else "For a picture, add --out FILE.png.")
    if npz:
        with saving(npz) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        console.print(f"Arrays: {npz}")


def _layers(inspection: Inspection) -> Table:
    rows = table("layer", "shape", *STATISTICS, numbers=True)
    for layer in inspection.layers:
        rows.add_row(layer.name, style="bold")
        parts = {**layer.weights, **layer.statistics, "activations": layer.activations}
        for part, array in parts.items():
            if array is not None:
                figures = (f"{of(array):.3g}" for of in STATISTICS.values())
                rows.add_row(f"  {part}", "x".join(map(str, array.shape)), *figures)
    return rows
