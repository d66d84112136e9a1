"""A trained agent that can play."""

import copy
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from rlcli import games
from rlcli.agents import make_agent
from rlcli.rl.agent import Agent, Decision, Memory, Weights
from rlcli.errors import UserError
from rlcli.games.interface import Env, Game
from rlcli.games.spaces import as_action
from rlcli.synthesis import Synthesis
from rlcli.runs import checkpoints
from rlcli.runs.folder import BEST_CIRCUIT
from rlcli.settings import layers
from rlcli.settings.common import Settings
from rlcli.training.machine import keep_compiled_programs
from rlcli.training.tasks import spec_of
from rlcli.runs.weights import fitted


class EvalMode(NamedTuple):
    """How a policy plays in validation, `test` and `display`."""

    epsilon: float = 0
    sample: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.test_epsilon, getattr(settings, "test_sample", False))

    def __str__(self) -> str:
        words = ["sampling"] * self.sample + [f"epsilon {self.epsilon:g}"] * bool(self.epsilon)
        return ", ".join(words) or "greedy"


class Policy:
    """`make_env`, `reset`, `act` and `value` are public; the rest is rlcli's own."""

    def __init__(self, game: Game, agent: Agent, weights: Any, manner: EvalMode) -> None:
        self.game, self.agent, self.weights, self.manner = game, agent, weights, manner

        def act(weights: Weights, memory: Memory, seen: Any, seed: Any, turn: Any) -> Decision:
            key = jax.random.fold_in(jax.random.key(seed), turn)
            return agent.act(weights, memory, seen, key, *manner)

        self._act = jax.jit(act)
        self.reset(seed=0)

    def make_env(self, render_mode: str | None = None) -> Env:
        """The policy's game as a Gymnasium environment, preprocessing included."""
        return self.game.make_env(render_mode)

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: clear the memory and, given a seed, restart the random choices."""
        self.memory = self.agent.blank_memory()
        if seed is not None:
            self._seed, self._turn = np.uint32(seed), 0

    def act(self, observation: Any) -> Any:
        """The action for one observation, chosen as `rlcli test` chooses it."""
        return self.action_of(self.decide(observation))

    def value(self, observation: Any) -> float:
        """The discounted reward expected from one observation. Asking changes nothing."""
        return float(self._consider(observation).value)

    def decide(self, observation: Any) -> Decision:
        decision = self._consider(observation)
        self.memory, self._turn = decision.memory, self._turn + 1
        return decision

    def action_of(self, decision: Decision) -> Any:
        return as_action(self.game.action_space, np.asarray(decision.action))

    def twin(self, weights: Weights | None = None) -> Self:
        """A policy with a memory and random choices of its own, and no new compilation."""
        twin = copy.copy(self)
        twin.weights = self.weights if weights is None else weights
        return twin

    def _consider(self, observation: Any) -> Decision:
        seen = self.game.observe(observation)
        return self._act(self.weights, self.memory, seen, self._seed, self._turn)


def load(path: str | PathLike[str]) -> Policy:
    """The policy in a checkpoint folder, or the best one of a run folder."""
    return restore(*checkpoints.find(Path(path)))


def restore(
    folder: Path,
    checkpoint: checkpoints.Checkpoint,
    game_args: Mapping[str, Any] | None = None,
    manner: EvalMode | None = None,
) -> Policy:
    """`game_args` and `manner` replace the checkpoint's own."""
    keep_compiled_programs()
    settings = checkpoint.settings
    game = trained_on = games.make_game(settings.game, settings.game_args, settings.metrics)
    if game_args:
        args = layers.merge({"game_args": settings.game_args}, {"game_args": game_args})
        game = games.make_game(settings.game, args["game_args"], settings.metrics)
    if isinstance(game, Synthesis) and {"design", "top", "library"}.isdisjoint(game_args or ()):
        game.prefer_copies([folder.absolute().parent.parent / BEST_CIRCUIT])
    if spec_of(game) != spec_of(trained_on):
        raise UserError(
            f"The policy is for {_spaces(trained_on)}, and these game arguments give "
            f"{_spaces(game)}.\nLeave out those that change a space."
        )
    agent = make_agent(settings, spec_of(game))
    weights = fitted(
        checkpoint.arrays,
        agent,
        problem="The checkpoint's weights do not fit its game and settings",
        remedy=f"If the game's spaces have changed or {checkpoints.POLICY} was edited, undo that.",
    )
    return Policy(game, agent, jax.device_put(weights), manner or EvalMode.of(settings))


def _spaces(game: Game) -> str:
    return f"observations of {game.observation_space} and actions of {game.action_space}"
