"""What a game in JAX provides. This is public, as `rlcli.JaxGame`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rlcli.games.batch import MOVE
from rlcli.spaces.players import Move, Players, Relations


class JaxGame(ABC):
    """One environment as pure functions of a state, which is any pytree of arrays.

    rlcli keeps the time limit, the stack of frames and the resets. Game arguments go to `__init__`.
    """

    observation_space: gymnasium.Space[Any]  # of what `observe` gives
    action_space: gymnasium.Space[Any]
    max_steps: int | None = None  # where an episode is truncated
    stack: int = 1  # an agent sees this many observations, the newest last
    action_names: tuple[str, ...] = ()
    steps_per_second: float = 30

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> Any:
        """Return the state that an episode starts in."""

    @abstractmethod
    def step(
        self, state: Any, action: Array, key: PRNGKeyArray
    ) -> tuple[Any, ArrayLike, ArrayLike]:
        """Return the next state, the reward, and whether the episode has terminated."""

    @abstractmethod
    def observe(self, state: Any) -> Any:
        """Return what the agent sees of a state."""

    def is_truncated(self, state: Any) -> ArrayLike:
        """Return whether the episode is cut short here, for a reason other than `max_steps`."""
        return False

    def action_mask(self, state: Any) -> ArrayLike | None:
        """Return a flag for each action, true where it is allowed, for `--action-masks`."""
        return None

    def metrics(self, state: Any) -> Mapping[str, ArrayLike]:
        """Return figures of the episode so far, for the logs."""
        return {}

    def render(self, state: Any) -> np.ndarray:
        """Return bytes of [height, width, 3]. It is not compiled: the state holds NumPy arrays."""
        raise NotImplementedError

    @classmethod
    def as_env(cls, render_mode: str | None = None, **args: Any) -> Any:
        """Make the game as a Gymnasium environment. This is the entry point to register."""
        return JaxEnv(cls(**args), render_mode)


class JaxPlayersGame(JaxGame):
    """A game for several `players`, a turn at a time. A step's reward is the mean of theirs."""

    players: Players
    relations: Relations

    @abstractmethod
    def rewards(self, state: Any) -> Float[Array, "player"]:
        """Return what the last turn paid each player."""

    def move(self, episode: "EpisodeState") -> Move:
        rewards = self.rewards(episode.state)
        terminated = jnp.full(rewards.shape, episode.terminated)
        return Move(rewards, terminated, episode.terminated | episode.truncated)


class EpisodeState(NamedTuple):
    """An episode under way. `frames` is its stack; the flags and the reward are the last step's."""

    state: Any
    frames: Any
    key: PRNGKeyArray
    reward: Float[Array, ""]
    score: Float[Array, ""]
    length: Int[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


def reset_episode(game: JaxGame, key: PRNGKeyArray) -> EpisodeState:
    key, reset_key = jax.random.split(key)
    state = jax.tree.map(jnp.asarray, game.reset(reset_key))
    frames = jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * game.stack), game.observe(state))
    zero, no = jnp.zeros(()), jnp.zeros((), bool)
    return EpisodeState(state, frames, key, zero, zero, jnp.zeros((), jnp.int32), no, no)


def step_episode(
    game: JaxGame, episode: EpisodeState, action: Array, max_steps: int | None
) -> EpisodeState:
    key, step_key = jax.random.split(episode.key)
    state, reward, terminated = game.step(episode.state, action, step_key)
    reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
    length = episode.length + 1
    is_late = max_steps is not None and length >= max_steps

    def push(frames: Array, frame: Array) -> Array:
        return jnp.concatenate([frames[1:], jnp.asarray(frame, frames.dtype)[None]])

    return EpisodeState(
        state=jax.tree.map(_same_type, state, episode.state),
        frames=jax.tree.map(push, episode.frames, game.observe(state)),
        key=key,
        reward=reward,
        score=episode.score + reward,
        length=length,
        terminated=terminated,
        truncated=~terminated & (jnp.asarray(game.is_truncated(state), bool) | is_late),
    )


def where(which: Bool[Array, "env"], these: Any, others: Any) -> Any:
    """Choose between two pytrees for each environment."""
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(which, a, b), these, others)


def _same_type(new: ArrayLike, old: Array) -> Array:
    """Return an array of the state in the type that it had: a compiled loop needs that."""
    new = jnp.asarray(new)
    if new.shape != old.shape:
        raise TypeError(f"step() gives {new.shape} in the state, where reset() gave {old.shape}")
    if new.dtype == old.dtype:
        return new
    if not np.can_cast(new.dtype, old.dtype, "same_kind"):
        raise TypeError(f"step() gives {new.dtype} in the state, where reset() gave {old.dtype}")
    return new.astype(old.dtype)


class JaxEnv(gymnasium.Env[Any, Any]):
    """A JAX game, stepped from Python. `info` holds the game's metrics and any mask."""

    def __init__(self, game: JaxGame, render_mode: str | None = None) -> None:
        modes = [] if type(game).render is JaxGame.render else ["rgb_array"]
        if render_mode not in (None, *modes):
            raise ValueError(f"{render_mode!r} is not among the render modes {modes}")
        self.metadata = {"render_modes": modes, "render_fps": game.steps_per_second}
        self.game, self.render_mode = game, render_mode
        self.players = game.players if isinstance(game, JaxPlayersGame) else None
        space = game.observation_space
        self.observation_space = _stacked(space, game.stack) if game.stack > 1 else space
        self.action_space = game.action_space
        self.stacked_frames = game.stack if game.stack > 1 else 0
        self._reset = jax.jit(
            lambda seed: self._with_metrics(reset_episode(game, jax.random.key(seed)))
        )
        step = partial(step_episode, game, max_steps=game.max_steps)
        self._step = jax.jit(lambda episode, action: self._with_metrics(step(episode, action)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._enter(*self._reset(key_seed(self.np_random)))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, Discrete) and not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not an action of {self.action_space}")
        observation, info = self._enter(*self._step(self.episode, np.asarray(action)))
        now = self.episode
        return observation, float(now.reward), bool(now.terminated), bool(now.truncated), info

    def render(self) -> Any:
        return self.game.render(jax.device_get(self.episode.state)) if self.render_mode else None

    def get_action_meanings(self) -> tuple[str, ...]:
        return self.game.action_names

    def _with_metrics(self, episode: EpisodeState) -> tuple[EpisodeState, list[Any], Any, Any]:
        metrics = self.game.metrics(episode.state)
        self.metric_names = tuple(metrics)  # in the game's order, which a compiled dict loses
        move = self.game.move(episode)[:2] if isinstance(self.game, JaxPlayersGame) else None
        return episode, list(metrics.values()), self.game.action_mask(episode.state), move

    def _enter(
        self, episode: EpisodeState, metrics: list[Any], mask: Any, move: Any
    ) -> tuple[Any, dict[str, Any]]:
        self.episode, newest = episode, slice(None) if self.game.stack > 1 else 0
        observation = jax.tree.map(lambda frames: np.array(frames)[newest], episode.frames)
        info: dict[str, Any] = dict(zip(self.metric_names, map(float, metrics), strict=True))
        if mask is not None:
            info["action_mask"] = np.array(mask, np.int8)
        if move is not None:
            info[MOVE] = jax.device_get(move)
        return observation, info


def key_seed(generator: np.random.Generator) -> np.uint32:
    """Draw the seed of an episode's JAX key from its environment's generator."""
    return generator.integers(2**32, dtype=np.uint32)


def _stacked(space: gymnasium.Space[Any], count: int) -> gymnasium.Space[Any]:
    """Stack a space. `batch_space` would turn a MultiDiscrete's categories into a Box's numbers."""
    match space:
        case Dict():
            return Dict({key: _stacked(part, count) for key, part in space.items()})
        case Tuple():
            return Tuple(_stacked(part, count) for part in space)
        case MultiDiscrete():
            return MultiDiscrete(
                np.stack([space.nvec] * count), start=np.stack([space.start] * count)
            )
    return batch_space(space, count)
