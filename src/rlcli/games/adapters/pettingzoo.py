"""PettingZoo's registry, and what random play shows of the players of such a game."""

from functools import partial
from time import perf_counter

import numpy as np

from rlcli.errors import unknown
from rlcli.games.turns import Turns, kinds
from rlcli.plugins import Plugin
from rlcli.spaces.masks import checked_masks, random_allowed_on_host
from rlcli.spaces.players import MASK_PART, Relations

PACKAGES = "pettingzoo", "mpe2"  # which the extra `pettingzoo` brings
# Random play goes on for so many samples of the rewards, each an episode or so many rounds of one.
SAMPLES, SAMPLE_ROUNDS, SECONDS = 60, 50, 3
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
    """Find the sides by random play. Players whose rewards rise and fall together are a side.

    Where there are no rewards, those who move at once are a team, and others are opponents.
    """
    deadline, samples = perf_counter() + SECONDS, list[np.ndarray]()
    while len(samples) < SAMPLES and (len(samples) < 4 or perf_counter() < deadline):
        _random_play(env, seed=len(samples), choices=len(samples))
        samples.append(env.returns)
    with np.errstate(all="ignore"):
        allied = np.atleast_2d(np.corrcoef(np.transpose(samples)) > ALLIED)
    if not np.ptp(samples, axis=0).any():
        allied |= env.moves_at_once
    firsts: list[int] = []
    for player, row in enumerate(allied):
        firsts.append(next((firsts[x] for x in range(player) if row[x]), player))
    has_chance = len({_random_play(env, seed, choices=0) for seed in range(4)}) > 1
    return Relations(tuple(map(sorted(set(firsts)).index, firsts)), env.moves_at_once or has_chance)


def _random_play(env: Turns, seed: int, choices: int) -> str:
    """Play the start of an episode, with random actions from the seed `choices`. Return it."""
    chance, actions = np.random.default_rng(choices), env.players.joined_actions
    observation, info = env.reset(seed=seed)
    seen = [repr(observation)] * (not choices)
    for _ in range(SAMPLE_ROUNDS * len(env.players)):
        mask = info.get(MASK_PART)
        mask = None if mask is None else checked_masks([mask], actions.choices)
        action = actions.to_each_env(random_allowed_on_host(actions, chance, mask))[0]
        observation, _, terminated, truncated, info = env.step(action)
        seen += [repr(observation)] * (not choices)
        if terminated or truncated:
            break
    return "".join(seen)
