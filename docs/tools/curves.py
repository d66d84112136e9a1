"""Draw the README's learning curves: python docs/tools/curves.py OUT.png RUN..."""

import csv
import sys
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt


def points(rows: list[dict[str, str]], column: str) -> tuple[list[float], list[float]]:
    rows = [row for row in rows if row[column]]
    return [float(row["seconds"]) / 60 for row in rows], [float(row[column]) for row in rows]


out, *runs = map(Path, sys.argv[1:])
figure, axes = plt.subplots(figsize=(6, 4.2), layout="constrained")
for run in runs:
    config = tomllib.loads((run / "config.toml").read_text("utf-8"))
    rows = list(csv.DictReader((run / "progress.csv").read_text("utf-8").splitlines()))
    axes.plot(*points(rows, "validation_reward"), marker="o", label=f"seed {config['seed']}")
    if "stop_at" in config:
        axes.axhline(config["stop_at"], color="grey", linestyle="--", linewidth=0.8)
axes.set(
    title=f"{config['agent']} on {config['game']}", xlabel="minutes", ylabel="validation score"
)
axes.set_xlim(left=0)
axes.spines[["top", "right"]].set_visible(False)
axes.grid(alpha=0.2)
axes.legend(frameon=False, loc="lower right")
figure.savefig(out, dpi=100)
