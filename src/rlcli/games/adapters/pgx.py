"""Pgx's games for one player, as `pgx:2048`."""

from contextlib import nullcontext
from inspect import signature
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, PRNGKeyArray

from rlcli.errors import UserError, require_extra, unknown
from rlcli.games.arguments import check_like_defaults
from rlcli.games.jax_game import JaxGame
from rlcli.games.observation_pictures import draw_observation
from rlcli.plugins import Plugin
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedRun

PREFIX = "pgx:"
MINATAR = "asterix", "breakout", "freeway", "seaquest", "space_invaders"
NAMES = f"{PREFIX}2048", *(f"{PREFIX}minatar-{game}" for game in MINATAR)  # known with no import


def find(name: str, received: UntrustedRun | None = None) -> Plugin:
    """Return the class of the game `pgx:ID`, in any letter case."""
    require_extra("pgx", name, "pgx")
    with received.importing("pgx") if received else nullcontext():
        import pgx

    ids = {PREFIX + id_: id_ for id_ in pgx.available_envs()}
    if (id_ := ids.get(name.lower())) is None:
        raise unknown("game", name, ids, f"Pgx's games for one player are {', '.join(NAMES)}.")
    return Plugin(PREFIX + id_, type(id_, (PgxGame,), {"id": id_, "__module__": __name__}))


class PgxGame(JaxGame):
    """The Pgx game of a subclass's `id`. Game arguments go to the constructor of Pgx's class."""

    id: str
    steps_per_second = 10

    def __init__(self, **args: Any) -> None:
        import pgx

        name, env = PREFIX + self.id, pgx.make(self.id)
        if env.num_players > 1:
            raise UserError(
                f"{name} is a game for {env.num_players} players, and rlcli takes one.\n"
                f"Pgx's games for one player are {', '.join(NAMES)}."
            )
        parameters = signature(type(env)).parameters
        check_like_defaults(name, args, {key: x.default for key, x in parameters.items()})
        self.env = type(env)(**args) if args else env
        key = jax.random.key(0)
        with user_code(name, "in init()"):
            state = jax.eval_shape(self.reset, key)
        with user_code(name, "in step()"):
            jax.eval_shape(self.step, state, np.int32(0), key)
        shape, dtype = state.observation.shape, state.observation.dtype
        self.observation_space = (
            Box(0, 1, shape, dtype) if dtype.kind == "b" else Box(-np.inf, np.inf, shape)
        )
        self.action_space = Discrete(len(state.legal_action_mask))

    def reset(self, key: PRNGKeyArray) -> Any:
        return self.env.init(key)

    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Array, Array]:
        state = self.env.step(state, action, key)
        return state, state.rewards[0], state.terminated

    def is_truncated(self, state: Any) -> Array:
        return state.truncated

    def observe(self, state: Any) -> Array:
        return state.observation

    def action_mask(self, state: Any) -> Array:
        return state.legal_action_mask

    def render(self, state: Any) -> np.ndarray:
        return draw_observation(state.observation)
