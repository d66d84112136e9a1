"""The benchmark's results: a CSV file for each table of docs/results.md."""

import csv
import subprocess
from collections.abc import Mapping
from pathlib import Path

from rlcli.system import process

RESULTS = Path(__file__).with_name("results")


def rows_of(table: str) -> list[dict[str, str]]:
    path = RESULTS / f"{table}.csv"
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def record(
    table: str | None,
    key: Mapping[str, str],
    figures: Mapping[str, str],
    *,
    command: str,
    seeds: str,
    cores: int | None = None,
) -> None:
    """Print a row, and store it in any `table`, in place of one with the same `key`."""
    print(f"| {' | '.join([*key.values(), *figures.values()])} |", flush=True)
    if table is None:
        return
    commit = subprocess.check_output(["git", "log", "-1", "--format=%h"], text=True).strip()
    row = {**key, **figures, "seeds": seeds, "command": command, "commit": commit}
    row |= {"processor": process.processor(), "cores": str(cores or process.cores())}
    rows = {tuple(each[name] for name in key): each for each in [*rows_of(table), row]}
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, row, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())
