"""Print docs/results.md from the rows in bench/results/. `make docs` runs it."""

import csv
import re
from pathlib import Path

RESULTS = Path(__file__).parents[2] / "bench/results"
ORIGIN = {
    "command": "`{}`",
    "seeds": "seeds {}",
    "processor": "{}",
    "cores": "cores: {}",
    "commit": "commit {}",
}
# A row has the processor's model and family, since a virtual machine often hides its full name.
PROCESSORS = {"AMD EPYC, 1, 25": "AMD EPYC, Zen 3", "AMD EPYC, 2, 26": "AMD EPYC, Zen 5"}


def tables(name: str, timed: bool) -> str:
    """Times from two processors cannot be compared, so each has a table of its own."""
    groups: dict[str, list[dict[str, str]]] = {}
    for row in csv.DictReader((RESULTS / f"{name}.csv").read_text("utf-8").splitlines()):
        row["processor"] = PROCESSORS.get(row["processor"], row["processor"])
        groups.setdefault(row["processor"] if timed else "", []).append(row)
    return "\n\n".join(map(table, groups.values()))


def table(rows: list[dict[str, str]]) -> str:
    """What all rows have in common stands below them, and an empty column is left out."""
    values = {key: [row[key] for row in rows] for key in rows[0] if any(row[key] for row in rows)}
    shared = [key for key in ORIGIN if len({*values.get(key, ())}) == 1]
    origin = "; ".join(ORIGIN[key].format(values.pop(key)[0]) for key in shared)
    if "command" in values:
        values["command"] = [f"`{each}`" for each in values["command"]]
    lines = [values, ["---"] * len(values), *zip(*values.values(), strict=True)]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", origin]).strip()


page = Path(__file__).with_name("results.txt").read_text("utf-8")
print(re.sub(r"(?m)^\{(\S*)( timed)?\}$", lambda m: tables(m[1], bool(m[2])), page), end="")
