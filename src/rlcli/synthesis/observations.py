"""What the agent observes of a circuit."""

import math
from collections.abc import Sequence
from pathlib import Path

import gymnasium
import numpy as np

from rlcli.synthesis.circuit import Circuit
from rlcli.synthesis.settings import SynthesisArgs

COUNTS, RATIOS = 9, 9


def space(args: SynthesisArgs) -> gymnasium.spaces.Box[np.float32]:
    """Return the observation space. It does not depend on the design."""
    progress = RATIOS + 1 + 2 * len(args.transformations)
    size = COUNTS if args.observation == "counts" else progress
    return gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)


def ratios(
    now: Circuit, last: Circuit, best: Circuit, initial: Circuit, limit: float
) -> list[float]:
    """Return whether the limit is met, and log-ratios of sizes, which suit every design alike."""
    pairs: Sequence[tuple[float, float]] = [
        (now.delay, limit),
        *((now.area, other.area) for other in (initial, best, last)),
        *((now.gates, other.gates) for other in (initial, best, last)),
        (now.levels, initial.levels),
    ]
    return [now.delay <= limit, *(10 * math.log((a + 1) / (b + 1)) for a, b in pairs)]


def counts(circuit: Circuit, folder: Path) -> list[float]:
    """Return inputs, outputs, cells, edges, levels, latches, and the shares of AND, OR and NOT.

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
