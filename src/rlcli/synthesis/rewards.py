"""The two rewards: the table of DRiLLS, and the gain in score."""

from rlcli.synthesis.circuit import Circuit

# DRiLLS (Hosny et al. 2020): for an area that went down, stayed and went up.
LIMIT_MET = (3, 0, -1)
LIMIT_MISSED = ((3, 2, 1), (2, 0, -2), (-1, -2, -3))  # the same three directions for the delay


def table_reward(before: Circuit, after: Circuit, limit: float) -> float:
    """Return DRiLLS's reward for a step, from the directions in which area and delay moved."""

    def direction(old: float, new: float) -> int:
        return 1 + (new > old) - (new < old)

    missed = LIMIT_MISSED[direction(before.delay, after.delay)]
    row = LIMIT_MET if after.delay <= limit else missed
    return row[direction(before.area, after.area)]


def score(circuit: Circuit, initial: Circuit, limit: float) -> float:
    """Return the percent of area saved. Past the limit it is below -100, and falls with delay."""
    if circuit.delay > limit:
        return -100 * circuit.delay / limit
    return max(100 * (1 - circuit.area / initial.area), -100)
