"""PettingZoo's registry, and what random play shows of the players of such a game."""

import warnings
from collections.abc import Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from rlcli.errors import unknown
from rlcli.games.batch import MOVE
from rlcli.games.turns import Turns, kinds
from rlcli.plugins import Plugin
from rlcli.spaces.masks import checked_masks, random_allowed_on_host
from rlcli.spaces.players import MASK_PART, Relations

PACKAGES = "pettingzoo", "mpe2"  # which the extra `pettingzoo` brings
EPISODES, ROUNDS, PAYMENTS, SECONDS = 60, 50, 500, 3  # of random play, at most
ALLIED = 0.5  # the correlation of two players' rewards from which they are on one side


def find(where: str, id_: str) -> Plugin | None:
    """Return what makes an id of PettingZoo's registry, once the module `where` is imported."""
    if not kinds():
        return None
    import pettingzoo

    registries = {"aec": pettingzoo.aec_registry, "parallel": pettingzoo.parallel_registry}
    for kind, registry in registries.items():
        for known in registry:
            if known.lower() == id_.lower():
                return Plugin(f"{where}:{known}", partial(pettingzoo.make, kind, known))
    if where in PACKAGES:
        raise unknown("id", id_, pettingzoo.aec_registry)
    return None


def relations_in(env: Turns) -> Relations:
    """Find the sides by random play. Players whose rewards rise and fall together are one.

    Where there are no rewards, those who move at once are a team, and others are opponents.
    """
    deadline, paid = perf_counter() + SECONDS, list[np.ndarray]()
    for seed in range(EPISODES):
        paid += (rewards for _, rewards in random_turns(env, seed, seed) if rewards.any())
        if len(paid) > PAYMENTS or perf_counter() > deadline:
            break
    allied = np.full((len(env.players),) * 2, env.players.move_at_once)
    if paid:
        each = np.transpose(paid)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            allied = (np.corrcoef(each) > ALLIED) | (each[None] == each[:, None]).all(axis=-1)
    firsts: list[int] = []
    for player, row in enumerate(allied):
        firsts.append(next((firsts[x] for x in range(player) if row[x]), player))
    plays = {"".join(repr(seen) for seen, _ in random_turns(env, seed, 0)) for seed in range(4)}
    sides = tuple(map(sorted(set(firsts)).index, firsts))
    return Relations(sides, hides_information=env.players.move_at_once or len(plays) > 1)


def random_turns(env: Turns, seed: int, choices: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield the observations and rewards of an episode's start. `choices` seeds its actions."""
    chance, actions = np.random.default_rng(choices), env.players.joined_actions
    observation, info = env.reset(seed=seed)
    yield observation, np.zeros(len(env.players))
    for _ in range(ROUNDS * len(env.players)):
        mask = info.get(MASK_PART)
        mask = None if mask is None else checked_masks([mask], actions.choices)
        action = actions.to_each_env(random_allowed_on_host(actions, chance, mask))[0]
        observation, _, terminated, truncated, info = env.step(action)
        yield observation, info[MOVE][0]
        if terminated or truncated:
            return
