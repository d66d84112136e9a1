"""Scripted players, and exact measures of a policy, for games of several."""

from functools import cache
from itertools import permutations
from typing import Any

import numpy as np

import rlcli

CELLS = np.arange(42).reshape(6, 7)
FOURS = np.array(
    [
        [CELLS[row + n * down, column + n * across] for n in range(4)]
        for row, column in np.ndindex(6, 7)
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < 6 and 0 <= column + 3 * across < 7
    ]
)
THREES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
BET, PASS = 0, 1


def wins_and_blocks(observation: Any, mask: np.ndarray) -> int:
    """Connect Four: take a win, avoid a move that lets the other win at once, and else any."""
    planes = observation["observation"] if isinstance(observation, dict) else observation
    own, other = np.asarray(planes, bool).reshape(42, 2).T

    def dropped(pieces: np.ndarray, taken: np.ndarray, column: int) -> np.ndarray:
        return pieces | (CELLS.ravel() == CELLS[~taken[CELLS[:, column]], column].max())

    def winning(pieces: np.ndarray, taken: np.ndarray) -> list[int]:
        free = np.flatnonzero(~taken[:7])
        return [x for x in free if dropped(pieces, taken, x)[FOURS].all(axis=1).any()]

    legal = np.flatnonzero(mask).tolist()
    safe = [x for x in legal if not winning(other, dropped(own, own | other, x) | other)]
    return int(np.random.choice(winning(own, own | other) or safe or legal))


def own_landmark(observation: np.ndarray, player: str) -> int:
    """simple_spread: push straight towards the landmark with the player's own number."""
    across, up = observation[4:10].reshape(3, 2)[int(player[-1])]
    return (1 + (across > 0)) if abs(across) > abs(up) else (3 + (up > 0))


def lost_lines(policy: rlcli.Policy) -> int:
    """Tic-tac-toe: count all the games that beat its greedy play, from either seat."""

    @cache
    def losses(own: frozenset[int], other: frozenset[int], seat: int, is_ours: bool) -> int:
        if any(other.issuperset(line) for line in THREES):
            return int(is_ours)
        free = [cell for cell in range(9) if cell not in own | other]
        if is_ours and free:
            board = np.array([[cell in own, cell in other] for cell in range(9)]).reshape(3, 3, 2)
            free = [policy.act(board, True, mask=~board.any(axis=-1).ravel(), player=seat)]
        return sum(losses(other, own | {cell}, seat, not is_ours) for cell in free)

    return sum(losses(frozenset(), frozenset(), seat, seat == 0) for seat in (0, 1))


def exploitability(policy: rlcli.Policy) -> float:
    """Kuhn poker: return the mean over both seats of what a best response gains."""

    def chances(card: int, history: tuple[int, ...]) -> np.ndarray:
        seen = np.zeros(7, bool)
        seen[[card, 3, 5 + (history[-1:] == (BET,))]] = True
        return policy.probabilities(seen, np.ones(2, bool), player=len(history) % 2)

    def value(seat: int, card: int, reach: dict[int, float], history: tuple[int, ...]) -> float:
        """Of the best response with this card. `reach` weighs each card of the policy's."""
        if history[-2:] == (BET, PASS):
            return sum(reach.values()) * (1 if len(history) % 2 == seat else -1)
        if history[-2:] in ((BET, BET), (PASS, PASS)):
            stake = 2 if history[-1] == BET else 1
            return sum(stake * np.sign(card - other) * share for other, share in reach.items())
        if len(history) % 2 == seat:
            return max(value(seat, card, reach, (*history, move)) for move in (BET, PASS))
        after = ({x: reach[x] * chances(x, history)[move] for x in reach} for move in (BET, PASS))
        return sum(value(seat, card, each, (*history, move)) for move, each in enumerate(after))

    deals = {
        card: {b: 1 / 6 for a, b in permutations(range(3), 2) if a == card} for card in range(3)
    }
    return sum(value(seat, card, deals[card], ()) for seat in (0, 1) for card in deals) / 2
