"""Checking that a netlist is equivalent to the design."""

import math
import time
from typing import Literal

from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.design import DESIGN
from rlcli.synthesis.programs import AbcError

Proof = Literal["not tried", "proved", "different", "undecided", "failed"]
VERDICTS: dict[str, Proof] = {
    "Networks are equivalent": "proved",
    "NOT EQUIVALENT": "different",
    "undecided": "undecided",
    "gave no answer": "undecided",
}


def prove(pool: AbcPool, netlist: str) -> tuple[Proof, str]:
    """Compare a netlist's outputs and next states with the design's, for every input.

    Return the verdict and ABC's output.
    """
    seconds = pool.args.proof_seconds
    deadline = time.monotonic() + seconds
    # `&cec -y` proves arithmetic far sooner, but leaves a wrong circuit undecided.
    quick = f"read {netlist}; strash; write_aiger proof.aig; &cec -y {DESIGN} proof.aig"
    thorough = f"cec -C 1000000000 -T {math.ceil(seconds) + 1} {DESIGN} {netlist}"
    for commands in [thorough] if pool.has_latches else [quick, thorough]:
        try:
            output = pool.run(commands, max(deadline - time.monotonic(), 1e-9))
        except AbcError as error:
            output = str(error)
        proof: Proof = next((each for text, each in VERDICTS.items() if text in output), "failed")
        if proof == "proved":
            break
    return proof, output
