"""Pgx's games, as `pgx:2048` or `pgx:connect_four`."""

from contextlib import nullcontext
from inspect import signature
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, PRNGKeyArray

from rlcli.errors import require_extra, unknown
from rlcli.games.arguments import check_like_defaults
from rlcli.games.jax_game import JaxGame, JaxPlayersGame
from rlcli.games.observation_pictures import draw_observation
from rlcli.plugins import Plugin
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedRun
from rlcli.spaces.players import PLAYER, Players, Relations

PREFIX = "pgx:"
MINATAR = "asterix", "breakout", "freeway", "seaquest", "space_invaders"
ALONE = "2048", *(f"minatar-{game}" for game in MINATAR)
HIDDEN = "kuhn_poker", "leduc_holdem", "sparrow_mahjong"  # a player does not see all
OPEN = (
    *("animal_shogi", "backgammon", "chess", "connect_four", "gardner_chess", "go_9x9"),
    *("go_19x19", "hex", "othello", "shogi", "tic_tac_toe"),
)
NAMES = tuple(PREFIX + id_ for id_ in (*ALONE, *OPEN, *HIDDEN))  # known with no import


def find(name: str, received: UntrustedRun | None = None) -> Plugin:
    """Return the class of the game `pgx:ID`, in any letter case."""
    require_extra("pgx", name, "pgx")
    with received.importing("pgx") if received else nullcontext():
        import pgx

    ids = {PREFIX + id_: id_ for id_ in pgx.available_envs()}
    if (id_ := ids.get(name.lower())) is None:
        raise unknown("game", name, ids)
    kind = PgxPlayers if pgx.make(id_).num_players > 1 else PgxGame
    return Plugin(PREFIX + id_, type(id_, (kind,), {"id": id_, "__module__": __name__}))


class PgxGame(JaxGame):
    """The Pgx game of a subclass's `id`. Game arguments go to the constructor of Pgx's class."""

    id: str
    steps_per_second = 10

    def __init__(self, **args: Any) -> None:
        import pgx

        name, env = PREFIX + self.id, pgx.make(self.id)
        parameters = signature(type(env)).parameters
        check_like_defaults(name, args, {key: x.default for key, x in parameters.items()})
        self.env = type(env)(**args) if args else env
        key = jax.random.key(0)
        with user_code(name, "in init()"):
            state = jax.eval_shape(self.env.init, key)
        with user_code(name, "in step()"):
            jax.eval_shape(self.env.step, state, np.int32(0), key)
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


class Seated(NamedTuple):
    """Pgx draws who moves `first`. That player has seat 0, and `returns` are by seat."""

    game: Any
    first: Array
    returns: Array


class PgxPlayers(JaxPlayersGame):
    """Such a game for several. Each player is a side, and is told its seat."""

    id: str
    steps_per_second = 2

    def __init__(self, **args: Any) -> None:
        one = type(self.id, (PgxGame,), {"id": self.id})(**args)
        self.env, self.count = one.env, one.env.num_players
        spaces = [one.observation_space] * self.count, [one.action_space] * self.count
        self.players = Players([f"player_{n}" for n in range(self.count)], *spaces, have_masks=True)
        self.relations = Relations(tuple(range(self.count)), self.id not in OPEN)
        self.observation_space, self.action_space = self.players.observation_space, one.action_space

    def reset(self, key: PRNGKeyArray) -> Seated:
        game = self.env.init(key)
        return Seated(game, game.current_player, jnp.zeros(self.count))

    def step(self, state: Seated, action: Array, key: PRNGKeyArray) -> tuple[Any, Array, Array]:
        state = state._replace(game=self.env.step(state.game, action, key))
        rewards = self.rewards(state)
        ended = state.game.terminated | state.game.truncated
        return state._replace(returns=state.returns + rewards), rewards.mean(), ended

    def rewards(self, state: Seated) -> Array:
        return state.game.rewards[(state.first + jnp.arange(self.count)) % self.count]

    def observe(self, state: Seated) -> dict[str, Array]:
        seat = (state.game.current_player - state.first) % self.count
        return {self.players.part_of(0): state.game.observation, PLAYER: seat}

    def action_mask(self, state: Seated) -> Array:
        return state.game.legal_action_mask

    def metrics(self, state: Seated) -> dict[str, Array]:
        return dict(zip(self.players.return_names, state.returns, strict=True))

    def render(self, state: Seated) -> np.ndarray:
        """A board of two planes is drawn from the first seat, so that pieces keep their colours."""
        seen = state.game.observation
        is_swapped = seen.shape[2:] == (2,) and state.game.current_player != state.first
        return draw_observation(seen[..., ::-1] if is_swapped else seen)
