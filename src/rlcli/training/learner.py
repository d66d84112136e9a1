"""Owns the agent's state, and learns from one rollout while the next is played, if it may."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from rlcli import rl
from rlcli.errors import diverged
from rlcli.games.goals import check_rewards
from rlcli.rollout.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.system.devices import COMPILER_OPTIONS
from rlcli.training.engines import Report
from rlcli.training.engines.devices import HostDevices, takes_turns
from rlcli.training.figures import FigureSums, added, sums_of
from rlcli.training.plan import Plan


class Learner:
    """`actor` holds the weights to act with: up to date if the two take turns, and else exactly
    one rollout behind. So timing never changes a run's result.
    """

    def __init__(self, plan: Plan, devices: HostDevices) -> None:
        agent, seed = plan.agent, np.uint32(Stream.AGENT.seed(plan.settings.seed))
        self.agent, self.devices, self.takes_turns = agent, devices, takes_turns(plan)
        self.hyperparameters = jax.device_put(agent.hyperparameters, devices.learner)
        init = jax.jit(
            lambda values, seed, start: agent.init(values, jax.random.key(seed), start),
            out_shardings=jax.sharding.SingleDeviceSharding(devices.learner),
        )
        update = jax.jit(agent.update, donate_argnums=1, compiler_options=COMPILER_OPTIONS)
        init, self._update = plan.shared("learner", (init, update))
        self.state = init(self.hyperparameters, seed, jax.device_get(plan.start))
        self.actor = self._for_actor()
        self.thread = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None
        self.figures: FigureSums = {}

    def submit(self, rollout: rl.Rollout, step: int) -> FigureSums:
        """Learn from a rollout that began at `step`. Return the figures of finished updates."""
        if self.takes_turns:
            self._learn_from(rollout, step)
            self.actor = self.state.weights
            return self._take_figures()
        figures = self._take_figures()
        self.actor = self._for_actor()
        self.pending = self.thread.submit(self._learn_from, rollout, step)
        return figures

    def report(self) -> Report:
        figures = self._take_figures()
        return Report(jax.tree.map(np.array, self.agent.eval_weights(self.state)), figures)

    def snapshot(self) -> Snapshot:
        self._wait()
        return Snapshot({"agent": self.state, "actor": self.actor}, {"figures": self.figures})

    def restore(self, saved: Snapshot) -> None:
        self.state, self.actor = saved.arrays["agent"], saved.arrays["actor"]
        self.figures = saved.facts.get("figures", {})

    def close(self) -> None:
        self.thread.shutdown()

    def _for_actor(self) -> rl.Weights:
        """Copy the weights to the actor's device: the next update overwrites them in place."""
        return jax.device_put(jax.tree.map(np.array, self.state.weights), self.devices.actor)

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
        check_rewards(self.agent.spec, self.state, step)
        self.figures = added(self.figures, sums_of(figures))
