"""Owns the agent's state, and learns from one rollout while the next is played, if it may."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import diverged
from rlcli.runs.states import Snapshot
from rlcli.training.engine import Report
from rlcli.training.figures import FigureSums, added, sums_of


class Learner:
    """`actor` holds the weights to act with: up to date if the agent is on-policy, and else exactly
    one rollout behind. So timing never changes a run's result.
    """

    def __init__(self, agent: AgentAdapter, key: jax.Array, start: rl.Weights | None) -> None:
        self.agent, self.hyperparameters = agent, jax.device_put(agent.hyperparameters, key.device)
        self.state = jax.jit(agent.init)(self.hyperparameters, key, start)
        self._update = jax.jit(agent.update, donate_argnums=1)
        # An update overwrites the state in place, so what outlives it must be a copy.
        self._copy = jax.jit(lambda weights: jax.tree.map(jnp.copy, weights))
        self.actor: rl.Weights = self._copy(self.state.weights)
        self.thread = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None
        self.figures: FigureSums = {}

    def submit(self, rollout: rl.Rollout, step: int) -> FigureSums:
        """Learn from a rollout that began at `step`. Return the figures of finished updates."""
        if self.agent.on_policy:
            self._learn_from(rollout, step)
            self.actor = self.state.weights
            return self._take_figures()
        figures = self._take_figures()
        self.actor = jax.block_until_ready(self._copy(self.state.weights))
        self.pending = self.thread.submit(self._learn_from, rollout, step)
        return figures

    def report(self) -> Report:
        figures = self._take_figures()
        return Report(self._copy(self.agent.eval_weights(self.state)), figures)

    def snapshot(self) -> Snapshot:
        self._wait()
        return Snapshot({"agent": self.state, "actor": self.actor}, {"figures": self.figures})

    def restore(self, saved: Snapshot) -> None:
        self.state, self.actor = saved.arrays["agent"], saved.arrays["actor"]
        self.figures = saved.facts.get("figures", {})

    def close(self) -> None:
        self.thread.shutdown()

    def _wait(self) -> None:
        if self.pending:
            self.pending.result()

    def _take_figures(self) -> FigureSums:
        self._wait()
        figures, self.figures = self.figures, {}
        return figures

    def _learn_from(self, rollout: rl.Rollout, step: int) -> None:
        self.state, figures = self._update(
            self.hyperparameters, self.state, rollout, np.int32(step)
        )
        figures = figures.replace(values=np.asarray(figures.values))
        if not math.isfinite(figures.loss()):
            raise diverged("the loss", step + rollout.reward.size)
        self.figures = added(self.figures, sums_of(figures))
