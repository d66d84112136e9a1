"""What the agent is paid, and what it sees."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlcli.synthesis.circuit import Circuit

# DRiLLS (Hosny et al. 2020): for an area that went down, stayed and went up.
LIMIT_MET = (3, 0, -1)
LIMIT_MISSED = ((3, 2, 1), (2, 0, -2), (-1, -2, -3))  # the same three ways for the delay
COUNTS, RATIOS = 9, 9


def table_reward(before: Circuit, after: Circuit, limit: float) -> float:
    def way(old: float, new: float) -> int:
        return 1 + (new > old) - (new < old)

    row = LIMIT_MET if after.delay <= limit else LIMIT_MISSED[way(before.delay, after.delay)]
    return row[way(before.area, after.area)]


def worth(circuit: Circuit, initial: Circuit, limit: float) -> float:
    """Percent of the initial area saved. Past the limit it is below -100, and falls with delay."""
    if circuit.delay > limit:
        return -100 * circuit.delay / limit
    return max(100 * (1 - circuit.area / initial.area), -100)


def ratios(
    now: Circuit, last: Circuit, best: Circuit, initial: Circuit, limit: float
) -> list[float]:
    """They mean the same on every design, so a policy can be tried on another."""
    pairs: Sequence[tuple[float, float]] = [
        (now.delay, limit),
        *((now.area, other.area) for other in (initial, best, last)),
        *((now.gates, other.gates) for other in (initial, best, last)),
        (now.levels, initial.levels),
    ]
    return [now.delay <= limit, *(10 * math.log((a + 1) / (b + 1)) for a, b in pairs)]


def counts(circuit: Circuit, folder: Path) -> list[float]:
    """Inputs, outputs, cells, edges, levels, latches, and the shares of AND, OR and NOT.

    An AND of two inverted inputs is an OR, and any other inverted input a NOT.
    """
    header, rest = (folder / circuit.file).read_bytes().split(b"\n", 1)
    inputs, latches, outputs, gates, *properties = map(int, header.split()[2:])
    body = np.frombuffer(rest.split(b"\n", latches + outputs + sum(properties))[-1], np.uint8)
    # AIGER gives a gate as two differences of literals, each ending at a byte below 128, with its
    # lowest bits first. An odd literal is an inverted one.
    odd = body[np.flatnonzero(np.r_[True, body < 128])[: 2 * gates]].reshape(-1, 2) % 2
    inverted = odd[:, 0] + (odd[:, 0] ^ odd[:, 1])
    kinds = np.array([inverted < 2, inverted == 2, inverted == 1]).sum(axis=1)
    shares = kinds / max(kinds.sum(), 1)
    return [inputs, outputs, gates, 2 * gates, circuit.levels, latches, *shares]
