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


def table(name: str) -> str:
    """What all rows have in common stands below them, and an empty column is left out."""
    rows = list(csv.DictReader((RESULTS / f"{name}.csv").read_text("utf-8").splitlines()))
    values = {key: [row[key] for row in rows] for key in rows[0] if any(row[key] for row in rows)}
    shared = [key for key in ORIGIN if len({*values.get(key, ())}) == 1]
    origin = "; ".join(ORIGIN[key].format(values.pop(key)[0]) for key in shared)
    if "command" in values:
        values["command"] = [f"`{each}`" for each in values["command"]]
    lines = [values, ["---"] * len(values), *zip(*values.values(), strict=True)]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", origin]).strip()


page = Path(__file__).with_name("results.txt").read_text("utf-8")
print(re.sub(r"(?m)^\{(.*)\}$", lambda match: table(match[1]), page), end="")
