"""A trained agent that can play."""

import copy
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from rlcli import games
from rlcli.agents import make_agent
from rlcli.agents.interface import Agent, Decision, Memory, Weights
from rlcli.errors import UserError
from rlcli.games.interface import Env, Game
from rlcli.runs import checkpoints
from rlcli.settings import layers
from rlcli.training.plan import task_of


class Policy:
    """`make_env`, `reset`, `act` and `value` are public; the rest is rlcli's own."""

    def __init__(self, game: Game, agent: Agent, weights: Weights, epsilon: float) -> None:
        self.game, self.agent, self.weights, self.epsilon = game, agent, weights, epsilon

        def act(weights: Weights, memory: Memory, seen: Any, seed: Any, turn: Any) -> Decision:
            key = jax.random.fold_in(jax.random.key(seed), turn)
            return agent.act(weights, memory, seen, key, epsilon)

        self._act = jax.jit(act)
        self.reset(seed=0)

    def make_env(self, render_mode: str | None = None) -> Env:
        """The policy's game as a Gymnasium environment, preprocessing included."""
        return self.game.make_env(render_mode)

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: clear the memory and, given a seed, restart the random choices."""
        self._memory = self.agent.blank_memory()
        if seed is not None:
            self._seed, self._turn = np.uint32(seed), 0

    def act(self, observation: ArrayLike) -> int:
        """The action for one observation, chosen as `rlcli test` chooses it."""
        return int(self.decide(observation).action)

    def value(self, observation: ArrayLike) -> float:
        """The discounted reward expected from one observation. Asking changes nothing."""
        return float(self._consider(observation).value)

    def decide(self, observation: ArrayLike) -> Decision:
        decision = self._consider(observation)
        self._memory, self._turn = decision.memory, self._turn + 1
        return decision

    def twin(self, weights: Weights | None = None) -> Self:
        """A policy with a memory and random choices of its own, and no new compilation."""
        twin = copy.copy(self)
        twin.weights = self.weights if weights is None else weights
        return twin

    def _consider(self, observation: ArrayLike) -> Decision:
        seen, space = np.asarray(observation), self.game.observation_space
        if seen.shape != space.shape or not np.can_cast(seen.dtype, space.dtype, "same_kind"):
            raise UserError(
                f"An observation is {space.dtype} of shape {space.shape}, not {seen.dtype} of "
                f"shape {seen.shape}.\nTake observations from the policy's make_env()."
            )
        seen = seen.astype(space.dtype)
        return self._act(self.weights, self._memory, seen, self._seed, self._turn)


def load(path: str | PathLike[str]) -> Policy:
    """The policy in a checkpoint folder, or the best one of a run folder."""
    folder = checkpoints.locate(Path(path))
    return restore(checkpoints.load(folder))


def restore(
    checkpoint: checkpoints.Checkpoint,
    game_args: Mapping[str, Any] | None = None,
    epsilon: float | None = None,
) -> Policy:
    """`game_args` and `epsilon` replace the checkpoint's own."""
    settings = checkpoint.settings
    chosen = layers.merge({"game_args": settings.game_args}, {"game_args": game_args or {}})
    game, trained_on = (
        games.make_game(settings.game, args) for args in (chosen["game_args"], settings.game_args)
    )
    if game.observation_space != trained_on.observation_space:
        raise UserError(
            f"The policy takes observations of shape {trained_on.observation_space.shape}, and "
            f"these game arguments give {game.observation_space.shape}.\n"
            "Leave out those that change the observation."
        )
    agent = make_agent(settings, task_of(game))
    wanted = jax.eval_shape(lambda: agent.policy(agent.init(jax.random.key(0))))
    shapes = {name: array.shape for name, array in checkpoint.arrays.items()}
    if shapes != {name: leaf.shape for name, leaf in named(wanted).items()}:
        raise UserError(
            "The checkpoint is damaged: its weights do not fit the network of its settings.\n"
            f"If its {checkpoints.POLICY} was edited, undo that."
        )
    arrays = [checkpoint.arrays[name] for name in named(wanted)]
    weights = jax.device_put(jax.tree.unflatten(jax.tree.structure(wanted), arrays))
    return Policy(game, agent, weights, settings.test_epsilon if epsilon is None else epsilon)


def named(weights: Weights) -> dict[str, Any]:
    """Each array by its path, such as `network.value.output.kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(weights)
    }
