"""Training on a log alone: many gradient steps in each call of one compiled program."""

from collections.abc import Mapping
from functools import partial
from time import perf_counter
from typing import Any

import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import LOG, AgentAdapter
from rlcli.data.dataset import Dataset
from rlcli.errors import diverged
from rlcli.rl.offline import Log, agreement
from rlcli.rollout.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.settings.columns import AGREEMENT, HELD_OUT_LOSS
from rlcli.system.devices import compiler_options
from rlcli.training.engines.compiled import CALL_SECONDS
from rlcli.training.events import Progress
from rlcli.training.metrics import Metrics

HELD_OUT_STEPS = 20_000  # at most


class OfflineEngine:
    """A step is a gradient step. The clock decides how many a call takes, but not the result."""

    envs, can_save = None, False

    def __init__(
        self, agent: AgentAdapter, data: Dataset, seed: int, start: Any, device: Any
    ) -> None:
        assert agent.log
        is_held_out = data.is_held_out(rows := np.asarray(agent.log.rows))
        steps, *rows = jax.device_put(
            (agent.log.steps, rows[~is_held_out], rows[is_held_out]), device
        )
        self.agent, self.log, self.held_out_log = agent, Log(steps, rows[0]), Log(steps, rows[1])
        self.step, self.count, self.seed = 0, 1, np.uint32(Stream.ACTIONS.seed(seed))
        self.hyperparameters = agent.hyperparameters | {LOG: self.log}
        programs = (
            jax.jit(partial(_init, agent), compiler_options=compiler_options(runs_once=True)),
            jax.jit(partial(_learn, agent), donate_argnums=1, compiler_options=compiler_options()),
            jax.jit(partial(_judge, agent), compiler_options=compiler_options(runs_once=True)),
        )
        init, self.learn, self.judge = agent.programs.setdefault(("offline", device), programs)
        agent_seed = np.uint32(Stream.AGENT.seed(seed))
        self.state = init(self.hyperparameters, agent_seed, jax.device_get(start))

    def advance(self, until: int) -> list[Progress]:
        start, first, self.step = perf_counter(), self.step, min(self.step + self.count, until)
        span = np.array([first, self.step], np.int32)
        self.state, metrics = self.learn(self.hyperparameters, self.state, self.seed, span)
        if not np.isfinite((metrics := jax.device_get(metrics)).loss()):
            raise diverged("the loss", self.step)
        self.count = int((self.step - first) * CALL_SECONDS / (perf_counter() - start)) + 1
        return [Progress(self.step, [], metrics, 0, 0, np.zeros(self.agent.spec.actions.size, int))]

    def plan(self, steps: int) -> None:
        self.hyperparameters = self.agent.planned(steps) | {LOG: self.log}

    def catch_up(self) -> list[tuple[rl.Weights, Metrics]]:
        return [(jax.tree.map(np.array, self.agent.eval_weights(self.state)), Metrics())]

    def held_out(self, weights: rl.Weights) -> Mapping[str, float]:
        """Return how well a policy imitates the steps that it has not learned from."""
        if not len(self.held_out_log.rows):
            return {}
        return jax.tree.map(float, self.judge(weights, self.held_out_log))

    def snapshot(self) -> Snapshot:
        return Snapshot({"agent": self.state}, {"step": self.step})

    def restore(self, saved: Snapshot) -> bool:
        self.state, self.step = saved.arrays["agent"], saved.metadata["step"]
        return True

    def close(self) -> None:
        vars(self).pop("state", None)


def _init(agent: AgentAdapter, hyperparameters: Any, seed: Any, start: Any) -> Any:
    return agent.init(hyperparameters, jax.random.key(seed), start)


def _learn(agent: AgentAdapter, hyperparameters: Any, state: Any, seed: Any, span: Any) -> Any:
    def one(state: Any, step: Any) -> Any:
        key, size = jax.random.fold_in(jax.random.key(seed), step), agent.settings.update_size
        batch = hyperparameters[LOG].draw(key, size, stack=agent.spec.stack)
        return agent.update(hyperparameters | {LOG: None}, state, batch, step)

    state, figures = rl.loop_updates(one, state, *span)
    return state, Metrics.of(figures)


def _judge(agent: AgentAdapter, weights: rl.Weights, log: Log) -> dict[str, Any]:
    batch = log.sample(agent.spec.stack, HELD_OUT_STEPS)
    policy = agent.agent.policy(weights, batch.observation)
    loss = rl.cloning_loss(policy, batch.action).mean()
    return {HELD_OUT_LOSS: loss, AGREEMENT: agreement(policy, batch.action)}
