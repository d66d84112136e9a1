"""What `rlcli export` prints."""

from pathlib import Path

from rich.filesize import decimal

from rlcli.cli.views import reports
from rlcli.cli.views.console import console, table
from rlcli.export.onnx_file import Exported


def show_exported(exported: Exported, path: Path) -> None:
    ports = table("", "name", "type", "shape")
    for kind, each in {"input": exported.inputs, "output": exported.outputs}.items():
        for port in each:
            dtype = port.type.removeprefix("tensor(").removesuffix(")")
            dtype = {"float": "float32", "double": "float64"}.get(dtype, dtype)
            ports.add_row(kind, port.name, dtype, f"[{', '.join(map(str, port.shape))}]")
    console.print(reports.heading(exported.evaluation), ports, sep="\n", soft_wrap=False)
    console.print(
        f"Wrote {path} ({decimal(path.stat().st_size)}). "
        f"It chose as the policy did in {exported.checked_steps:,} steps of play."
    )
