"""Playing episodes on environments that are stepped in Python, with one network call for all."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from rlcli import rl
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.games.batch import Env
from rlcli.games.game import Game
from rlcli.games.global_random import seed_globals
from rlcli.games.masks import mask_if_used
from rlcli.rollout.episodes import Episode
from rlcli.system.process import stepped

# The network always gets this many rows. Another batch size could round differently, and an
# episode would then depend on how many are played beside it.
ROWS = 8


class Moment(NamedTuple):
    """A decision, its reward, and the episode up to it. `number` is that of the episode's seed.

    The observations are as the game gave them, and are kept only where every step is asked for.
    `truncated` is the game's own flag, which a step that also terminated may have.
    """

    number: int
    decision: rl.Decision
    reward: float
    episode: Episode
    over: bool
    watched: Mapping[str, float]
    observation: Any = None
    mask: np.ndarray | None = None
    next_observation: Any = None
    truncated: bool = False


@dataclass
class _Slot:
    number: int
    score: float = 0
    observation: Any = None
    mask: np.ndarray | None = None


def play(
    actor: Actor,
    weights: rl.Weights,
    mode: EvalMode,
    game: Game,
    envs: Sequence[Env],
    seeds: Iterator[tuple[int, int]],
    max_steps: int,
    *,
    every_step: bool = False,
) -> Iterator[Moment | None]:
    """Play each numbered seed to its end, on whichever of at most `ROWS` environments is free.

    Yield the last moment of each episode, or `every_step`; and None between steps.
    """
    spec, slots = game.spec, dict[int, _Slot]()
    observation = jax.tree.map(
        lambda p: np.zeros((ROWS, spec.stack, *p.shape), p.dtype), spec.stored_parts
    )
    initial_carry = jax.device_get(actor.agent.initial_carry(ROWS))
    carry = jax.tree.map(np.array, initial_carry)
    row_seeds, lengths = np.zeros(ROWS, np.uint32), np.zeros(ROWS, np.int32)

    def observe(row: int, seen: Any, info: Any, ended: bool = False) -> None:
        mask = mask_if_used(envs[row], info, spec, ended)
        _set_row(observation, row, spec.from_env(seen, mask=mask))
        if every_step:  # a game may write its next observation over this one
            slots[row].observation, slots[row].mask = deepcopy(seen), mask

    while True:
        for row, env in enumerate(envs):
            if row not in slots and (job := next(seeds, None)):
                slots[row], row_seeds[row], lengths[row] = _Slot(job[0]), job[1], 0
                seed_globals(job[1])
                observe(row, *env.reset(seed=job[1]))
                _set_row(carry, row, rl.take(initial_carry, row))
        if not slots:
            return
        decisions = actor.decide(weights, observation, carry, row_seeds, lengths, mode=mode)
        actions = np.asarray(jax.block_until_ready(decisions).action)
        carry = jax.tree.map(np.array, decisions.carry)
        rows = list(slots)
        results = game.step_each(
            [envs[row] for row in rows], [spec.actions.to_env(actions[row]) for row in rows]
        )
        for row, (seen, reward, terminated, truncated, info) in zip(rows, results, strict=True):
            stepped.set()
            slot = slots[row]
            before = slot.observation, slot.mask
            observe(row, seen, info, ended=terminated or truncated)
            slot.score += float(reward)
            lengths[row] += 1
            if over := bool(terminated or truncated or lengths[row] == max_steps):
                del slots[row]
            if over or every_step:
                metrics = {name: info.get(name) for name in game.metric_names}
                episode = Episode(slot.score, int(lengths[row]), over and not terminated, metrics)
                decision = rl.take(jax.device_get(decisions), row)
                watched = {name: info[name] for name in game.watched}
                outcome = float(reward), episode, over, watched
                after = slot.observation, bool(truncated)
                yield Moment(slot.number, decision, *outcome, *before, *after)
        yield None


def _set_row(batch: Any, row: int, values: Any) -> None:
    for array, value in zip(jax.tree.leaves(batch), jax.tree.leaves(values), strict=True):
        array[row] = value
