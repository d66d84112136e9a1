"""Owns the agent's state, and learns from one rollout while the next is played, if it may."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp

from rlcli.errors import diverged
from rlcli.evaluation.seeds import Stream
from rlcli.rl.agent import Rollout
from rlcli.runs.states import Snapshot
from rlcli.training.engine import Report
from rlcli.training.plan import Plan


class Learner:
    """The actor is up to date if the agent is on-policy, and else exactly one rollout behind.

    So timing never changes a run's result.
    """

    def __init__(self, plan: Plan) -> None:
        self.agent = agent = plan.agent
        key = jax.device_put(jax.random.key(Stream.AGENT.seed(plan.settings.seed)), plan.device)
        self.state = jax.jit(agent.init)(key, plan.start)
        self._learn = jax.jit(agent.learn, donate_argnums=0)
        # Learning overwrites the state in place, so what outlives a round must be a copy.
        self._copy = jax.jit(lambda weights: jax.tree.map(jnp.copy, weights))
        self.actor = self._copy(agent.actor(self.state))
        self.thread = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None
        self.updates, self.loss = 0, 0.0

    def submit(self, rollout: Rollout) -> None:
        if self.agent.on_policy:
            self._learn_from(rollout)
            self.actor = self.agent.actor(self.state)
        else:
            self._wait()
            self.actor = jax.block_until_ready(self._copy(self.agent.actor(self.state)))
            self.pending = self.thread.submit(self._learn_from, rollout)

    def report(self) -> Report:
        self._wait()
        return Report(self._copy(self.agent.policy(self.state)), self.updates, self.loss)

    def snapshot(self) -> Snapshot:
        self._wait()
        arrays = {"agent": self.state, "actor": self.actor}
        return Snapshot(arrays, {"updates": self.updates, "loss": self.loss})

    def restore(self, saved: Snapshot) -> None:
        self.state, self.actor = saved.arrays["agent"], saved.arrays["actor"]
        self.updates, self.loss = saved.facts["updates"], saved.facts["loss"]

    def close(self) -> None:
        self.thread.shutdown()

    def _wait(self) -> None:
        if self.pending:
            self.pending.result()

    def _learn_from(self, rollout: Rollout) -> None:
        self.state, learned = self._learn(self.state, rollout)
        self.updates += int(learned.updates)
        self.loss += float(learned.loss)
        if not math.isfinite(self.loss):
            raise diverged("the loss", self.state.step)
