"""Gathers rollouts from environments that are stepped in Python."""

from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Bool, Float

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import diverged
from rlcli.games.batch import SavableEnvs, Steps
from rlcli.games.goal_rules import GoalRules
from rlcli.games.infos import UNKNOWN
from rlcli.rollout.episodes import Episode
from rlcli.rollout.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.system.devices import COMPILER_OPTIONS
from rlcli.system.process import stepped

UNDER_WAY = ("observation", "carry", "score", "length")  # what is saved of unfinished episodes


class Collected(NamedTuple):
    """A rollout, the agent's value of each state in it, and each episode with its last step."""

    rollout: rl.Rollout
    values: Float[np.ndarray, "time env"]
    episodes: list[tuple[int, Episode]]


class HostCollector:
    """Plays `rollout_steps` in each of `count` environments at a time."""

    def __init__(
        self,
        agent: AgentAdapter,
        envs: SavableEnvs,
        count: int,
        rollout_steps: int,
        seed: int,
        device: Any,
    ) -> None:
        self.envs, self.count, self.rollout_steps, self.seed = envs, count, rollout_steps, seed
        self.observation: rl.Observation = jax.device_get(agent.spec.zero_observation(count))
        self.carry = self.initial_carry = jax.device_get(agent.initial_carry(count))
        self.score, self.length = np.zeros(count), np.zeros(count, int)
        self.step, self.goals = 0, cast(GoalRules | None, agent.spec.goals)
        if self.goals:
            self.goals.start(agent.state_shapes, count * rollout_steps)
        self.lost = False  # whether the episodes under way could not be restored
        self.hyperparameters = jax.device_put(agent.hyperparameters, device)
        action_seed = jax.device_put(np.uint32(Stream.ACTIONS.seed(seed)), device)
        self.key = jax.jit(jax.random.key)(action_seed)
        self.explore = jax.jit(
            agent.explore, compiler_options=COMPILER_OPTIONS if device.platform != "cpu" else None
        )

    def collect(self, weights: rl.Weights) -> Collected:
        transitions, values, infos, episodes = [], [], list[bytes](), []
        if not self.step:
            self.observation = self._fresh_episodes()
        for _ in range(self.rollout_steps):
            decision = self.explore(
                self.hyperparameters, weights, self.observation, self.carry, self.key, self.step
            )
            action, value = np.asarray(decision.action), np.asarray(decision.value)
            # A discrete action would hide a NaN, and a continuous one would pass it to the game.
            if not np.isfinite(np.asarray(decision.scores).max() + action.sum() + value.sum()):
                raise diverged("the network's output", self.step)
            steps = self._cut_off() if self.lost else self.envs.step(action)
            stepped.set()
            extras = jax.device_get(decision.extras)
            transitions.append(self._transition(action, steps)._replace(extras=extras))
            values.append(value)
            if self.goals:
                infos.extend([UNKNOWN] * self.count if steps.infos is None else steps.infos)

            done = steps.terminated | steps.truncated
            self.step += self.count
            self.score += steps.reward
            self.length += 1
            for env in np.flatnonzero(done & (not self.lost)).tolist():
                episodes.append((self.step, self._episode(env, steps)))
            self.observation = steps.observation
            self.carry = jax.tree.map(np.asarray, decision.carry)
            if done.any():
                self._reset(done)
        rollout = jax.tree.map(lambda *column: np.array(column), *transitions)
        if self.goals:
            rollout = self.goals.keep(rollout, infos)
        return Collected(rollout, np.array(values), episodes)

    def snapshot(self) -> Snapshot:
        arrays: dict[str, Any] = {"games": {name: getattr(self, name) for name in UNDER_WAY}}
        arrays["infos"] = self.goals and self.goals.snapshot()
        games = self.envs.snapshot() if self.step else None
        return Snapshot(arrays, {"step": self.step, "games": games})

    def restore(self, saved: Snapshot) -> bool:
        """Replay the episodes under way. Return whether they came to the same observations."""
        vars(self).update(saved.arrays["games"], step=saved.facts["step"])
        if self.goals:
            self.goals.restore(saved.arrays["infos"])
        if self.step:
            seen = self.envs.restore(saved.facts["games"])
            self.lost = seen is None or not jax.tree.all(
                jax.tree.map(np.array_equal, seen, self.observation)
            )
        return not self.lost

    def close(self) -> None:
        self.envs.close()

    def _transition(self, action: Any, steps: Steps) -> rl.Rollout:
        outcome = steps.reward.astype(np.float32), steps.terminated, steps.truncated, steps.discount
        row: Any = self.observation, action, *outcome, steps.observation, self.carry
        return rl.Rollout(*row)

    def _reset(self, done: Bool[np.ndarray, "env"]) -> None:
        self.score[done], self.length[done] = 0, 0
        self.observation = self._fresh_episodes() if self.lost else self.envs.reset(done)
        self.lost = False
        self.carry = jax.tree.map(
            lambda new, old: np.where(done, new.T, old.T).T, self.initial_carry, self.carry
        )

    def _fresh_episodes(self) -> rl.Observation:
        seeds = Stream.ENVIRONMENTS.seeds(self.seed, self.count, part=self.step)
        return self.envs.reset(np.ones(self.count, bool), seeds)

    def _cut_off(self) -> Steps:
        """Return a step that goes nowhere and is truncated, so that no agent joins two episodes."""
        no, discount = np.zeros(self.count, bool), np.ones(self.count, np.float32)
        return Steps(self.observation, np.zeros(self.count), no, ~no, discount, {})

    def _episode(self, env: int, steps: Steps) -> Episode:
        metrics = {
            name: None if np.isnan(values[env]) else float(values[env])
            for name, values in steps.metrics.items()
        }
        score, length = float(self.score[env]), int(self.length[env])
        return Episode(score, length, bool(steps.truncated[env]), metrics)
