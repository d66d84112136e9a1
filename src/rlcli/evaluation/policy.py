"""A trained agent that can play. This is public, as `rlcli.Policy`."""

from collections.abc import Callable
from typing import Any

import cloudpickle
import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import UserError
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.games.game import Game
from rlcli.games.interface import Env


class Policy:
    """Chooses actions for observations as the game gives them. It can be sent to another process.

    `make_env`, `reset`, `act`, `act_batch` and `value` are public; the rest is rlcli's own. Only
    `make_env` needs the game.
    """

    def __init__(
        self, agent: AgentAdapter, weights: rl.Weights, mode: EvalMode, game: Callable[[], Game]
    ) -> None:
        self.actor, self.spec, self.weights = Actor(agent), agent.spec, weights
        self.mode, self._game = mode, game
        self.reset(seed=0)

    @property
    def game(self) -> Game:
        return self._game()

    def make_env(self, render_mode: str | None = None) -> Env:
        """Make the policy's game as a Gymnasium environment, preprocessing included."""
        return self.game.make_env(render_mode)

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: clear an LSTM's state and, given a seed, restart the random choices."""
        self.carry: rl.Carry = None
        if seed is not None:
            self._seed, self._step = np.uint32(seed % 2**32), 0

    def act(self, observation: Any, deterministic: bool | None = None) -> Any:
        """Return the action for one observation.

        It is chosen as `rlcli test` chooses it. With `deterministic=True` it is always the best
        one, and with False it is drawn from a policy agent's probabilities.
        """
        return self.spec.actions.to_env(self.decide(observation, deterministic).action)

    def act_batch(
        self, observations: Any, deterministic: bool | None = None, episode_start: Any = None
    ) -> np.ndarray:
        """Return the actions for a list of observations, or for those of a vector environment.

        A recurrent policy keeps a state for each row, and clears it where `episode_start` is true.
        """
        batch = self._stacked(observations)
        if episode_start is not None:
            self._clear(np.asarray(episode_start, bool), *self.spec.batch_shape(batch))
        return self.spec.actions.to_env(self._advance(batch, deterministic).action)

    def value(self, observation: Any) -> float:
        """Return the discounted reward expected from one observation. Asking changes nothing."""
        return float(self._decide(self._as_batch(observation), self.mode).value[0])

    def decide(self, observation: Any, deterministic: bool | None = None) -> rl.Decision:
        """Return the whole decision for one observation, and move on a step."""
        return rl.take(self._advance(self._as_batch(observation), deterministic), 0)

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))  # pickle cannot carry a class from a user's script

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _as_batch(self, observation: Any) -> rl.Observation:
        return jax.tree.map(lambda x: x[None], self.spec.from_env(observation))

    def _stacked(self, observations: Any) -> rl.Observation:
        if isinstance(observations, list):
            if not observations:
                raise UserError("A batch needs at least one observation.")
            return jax.tree.map(lambda *x: np.stack(x), *map(self.spec.from_env, observations))
        batch = self.spec.from_env(observations, batched=True)
        if len(set(map(len, jax.tree.leaves(batch)))) > 1:
            raise UserError(
                "Each part of a batch of observations needs as many rows as the others."
            )
        return batch

    def _clear(self, which: np.ndarray, rows: int) -> None:
        if which.shape != (rows,):
            raise UserError(f"episode_start needs a flag for each of the {rows} observations.")
        fresh, carry = self.actor.agent.initial_carry(rows), self._carry_for(rows)
        self.carry = jax.tree.map(lambda new, old: np.where(which, new.T, old.T).T, fresh, carry)

    def _advance(self, batch: rl.Observation, deterministic: bool | None) -> rl.Decision:
        mode = self.mode
        if deterministic is not None:
            mode = EvalMode() if deterministic else mode._replace(sample=True)
        decision = self._decide(batch, mode)
        self.carry, self._step = decision.carry, self._step + 1
        return decision

    def _decide(self, batch: rl.Observation, mode: EvalMode) -> rl.Decision:
        (rows,) = self.spec.batch_shape(batch)
        seeds = np.full(rows, self._seed)
        if rows > 1:
            seeds[1:] = np.random.SeedSequence(int(self._seed)).generate_state(rows - 1)
        steps, carry = np.full(rows, self._step, np.int32), self._carry_for(rows)
        decision = self.actor.decide(self.weights, batch, carry, seeds, steps, mode=mode)
        return jax.tree.map(np.asarray, decision)

    def _carry_for(self, rows: int) -> rl.Carry:
        if self.carry is None:
            return self.actor.agent.initial_carry(rows)
        if any(len(leaf) != rows for leaf in jax.tree.leaves(self.carry)):
            raise UserError(
                "A recurrent policy keeps a state for each row of its batch.\n"
                "Call reset() before the batch changes its size."
            )
        return self.carry
