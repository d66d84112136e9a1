"""Train one policy for Synthesis on many designs: python examples/synthesis_policy.py OUT

To start a search from that policy:

    rlcli train a2c --game Synthesis --game-arg design=my_design.v --init-from OUT/last
"""

import re
from pathlib import Path

import typer

import rlcli

DESIGNS = Path(__file__).with_name("small_designs.v")


def main(out: Path, rounds: int = 8, steps: int = 200) -> None:
    """Train on each design in turn, starting from the weights of the run before.

    The runs are short, because a search earns most of its rewards early.
    """
    tops = re.findall(r"(?m)^module (\w+)", DESIGNS.read_text("utf-8")) * rounds
    names = [f"{number}-{top}" for number, top in enumerate(tops[:-1])] + ["last"]
    run = None
    for seed, (top, name) in enumerate(zip(tops, names, strict=True)):
        run = rlcli.train(
            "a2c",
            "Synthesis",
            game_args={"design": DESIGNS, "top": top, "polish_seconds": 0},
            steps=steps,
            seed=seed,
            init_from=run,
            out=out / name,
        )
        print(run, flush=True)


if __name__ == "__main__":
    typer.run(main)
