"""Training on environments that are stepped in Python: an actor beside a learner."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import LOG, AgentAdapter
from rlcli.errors import DivergedError, UserError, diverged
from rlcli.games.action_log import ActionLog
from rlcli.games.batch import Rows, Steps
from rlcli.games.game import Game
from rlcli.games.goal_rules import GoalRules
from rlcli.games.goals import check_rewards
from rlcli.games.infos import UNKNOWN
from rlcli.rollout.host import Collected, HostLoop
from rlcli.rollout.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.spaces.players import Move
from rlcli.system.devices import compiler_options
from rlcli.system.packing import Packed
from rlcli.training.engines.devices import HostDevices, takes_turns
from rlcli.training.events import Progress
from rlcli.training.metrics import Metrics


class HostEngine:
    def __init__(
        self, agent: AgentAdapter, game: Game, seed: int, start: Any, devices: HostDevices
    ) -> None:
        self.agent, self.settings, self.seed = agent, agent.settings, seed
        self.learner = Learner(agent, seed, start, devices)
        rows, self.has_fillers = self.settings.envs, game.has_fillers
        self.envs = game.make_envs(rows, self.settings.workers, devices.busy_cores)
        self.held = ExitStack()
        self.held.callback(self.envs.close)
        self.held.callback(self.learner.thread.shutdown)
        self.loop = HostLoop(self.envs, agent.spec, rows, agent.training_carry(rows))
        self.step, self.fillers, self.can_save = 0, 0, False
        self.goals = cast(GoalRules | None, agent.spec.goals)
        if self.goals:
            self.goals.start(agent.state_shapes, self.settings.rollout_size)
        self.plan(self.settings.steps)
        options = compiler_options() if devices.actor.platform != "cpu" else None
        explore = Packed(partial(_explore, agent), compiler_options=options)
        self.explore = agent.programs.setdefault(("explore", devices), explore)

    def advance(self, until: int) -> list[Progress]:
        first, (rollout, episodes, steps, values) = self.step, self._collect()
        if self.goals:
            unknown = [UNKNOWN] * self.settings.envs
            infos = [x for each in steps for x in (unknown if each.infos is None else each.infos)]
            rollout = self.goals.keep(rollout, infos)
        valid = ... if rollout.valid is None else rollout.valid
        self.step += values[valid].size
        if isinstance(self.envs, ActionLog) and self.envs.needs_seed():
            rollout.truncated[-1] |= ~rollout.terminated[-1]
            self._begin()
        metrics = self.learner.submit(rollout, first)
        episodes = [(first + taken, episode) for taken, episode in episodes]
        reward = float(np.sum([each.score for each in steps]))
        actions = self.agent.spec.actions.counts(rollout.action[valid])
        return [Progress(self.step, episodes, metrics, reward, float(values[valid].sum()), actions)]

    def plan(self, steps: int) -> None:
        learner, hyperparameters = self.learner, self.agent.planned(steps)
        learner.wait()
        learner.hyperparameters |= jax.device_put(hyperparameters, learner.devices.learner)
        constants = hyperparameters, np.uint32(Stream.ACTIONS.seed(self.seed))
        self.constants = jax.device_put(constants, learner.devices.actor)

    def catch_up(self) -> list[tuple[rl.Weights, Metrics]]:
        metrics = self.learner.take_metrics()
        return [(jax.tree.map(np.array, self.agent.eval_weights(self.learner.state)), metrics)]

    def snapshot(self) -> Snapshot:
        learner = self.learner
        learner.wait()
        arrays = {"agent": learner.state, "actor": learner.actor, "games": self.loop.now}
        metadata = {
            "figures": learner.metrics.as_json(),
            "step": self.step,
            "fillers": self.fillers,
            "games": self.envs.snapshot() if self.step else None,
        }
        return Snapshot(arrays | {"infos": self.goals and self.goals.snapshot()}, metadata)

    def restore(self, saved: Snapshot) -> bool:
        """Replay the episodes under way. Return whether they came to the same observations."""
        (arrays, metadata), learner = saved, self.learner
        learner.state, learner.actor, self.loop.now = (
            arrays[x] for x in ("agent", "actor", "games")
        )
        learner.metrics = Metrics.from_json(metadata.get("figures", {}))
        self.step, self.fillers = metadata["step"], metadata.get("fillers", 0)
        if self.goals:
            self.goals.restore(arrays["infos"])
        seen = self.envs.restore(metadata["games"]) if self.step else self.loop.now.observation
        if (
            seen is None
            or metadata.get("lost")
            or not jax.tree.all(jax.tree.map(np.array_equal, seen, self.loop.now[0]))
        ):
            self.loop.envs = _Lost(self)
        return self.loop.envs is self.envs

    def close(self) -> None:
        self.held.close()

    def fresh_seeds(self) -> list[int]:
        return Stream.ENVIRONMENTS.seeds(self.seed, self.settings.envs, part=self.step)

    def _begin(self) -> None:
        self.loop.reset(self.loop.all, self.fresh_seeds())

    def _collect(self) -> Collected:
        """Play a rollout. If the game fails in it, go back to where it began, for a save."""
        if not self.step:
            self._begin()
        log = self.envs if isinstance(self.envs, ActionLog) else None
        before, was_lost, rounds = self.loop.now, self.loop.envs is not self.envs, count()
        if log:
            log.mark()

        explore = self.explore.bind(self.constants, self.learner.actor)

        def decide(observation: rl.Observation, carry: rl.Carry, taken: int) -> rl.Decision:
            fillers = self.fillers + next(rounds) * self.settings.envs - taken
            counts = np.array([self.step + taken, fillers], np.int32)
            decision, is_finite = explore(observation, carry, counts)
            if not is_finite:
                raise diverged("the network's output", counts[0])
            return decision

        try:
            collected = self.loop.collect(decide, self.settings.rollout_steps)
        except UserError as error:
            if log and self.step and not (was_lost or isinstance(error, DivergedError)):
                log.rewind()
                self.loop.now, self.can_save = before, True
            raise
        if (valid := collected.rollout.valid) is not None:
            self.fillers += int((~valid).sum())
        return collected._replace(episodes=collected.episodes[self.settings.envs * was_lost :])


class Learner:
    """Owns the agent's state, and learns from one rollout while the next is played, if it may.

    `actor` holds the weights to act with: up to date if the two take turns, and else exactly one
    rollout behind. So timing never changes a run's result.
    """

    def __init__(self, agent: AgentAdapter, seed: int, start: Any, devices: HostDevices) -> None:
        self.spec, self.devices, self.takes_turns = agent.spec, devices, takes_turns(agent)
        given = agent.hyperparameters | {LOG: agent.log}
        self.hyperparameters = jax.device_put(given, devices.learner)

        def init(hyperparameters: Any, seed: Any, start: Any) -> Any:
            return agent.init(hyperparameters, jax.random.key(seed), start)

        def update(hyperparameters: Any, state: Any, rollout: rl.Rollout, step: Any) -> Any:
            state, figures = agent.update(hyperparameters, state, rollout, step)
            return state, Metrics.of(figures)

        programs = (
            jax.jit(
                init,
                out_shardings=jax.sharding.SingleDeviceSharding(devices.learner),
                compiler_options=compiler_options(runs_once=True),
            ),
            jax.jit(update, donate_argnums=1, compiler_options=compiler_options()),
        )
        first_state, self.update = agent.programs.setdefault(("learner", devices), programs)
        agent_seed = np.uint32(Stream.AGENT.seed(seed))
        self.state = first_state(self.hyperparameters, agent_seed, jax.device_get(start))
        self.actor, self.metrics = self._for_actor(), Metrics()
        self.thread = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None

    def submit(self, rollout: rl.Rollout, step: int) -> Metrics:
        """Learn from a rollout that began at `step`. Return the metrics of finished updates."""
        if self.takes_turns:
            self._learn_from(rollout, step)
            self.actor = self.state.weights
            return self.take_metrics()
        metrics = self.take_metrics()
        self.actor = self._for_actor()
        self.pending = self.thread.submit(self._learn_from, rollout, step)
        return metrics

    def wait(self) -> None:
        if self.pending:
            self.pending.result()

    def take_metrics(self) -> Metrics:
        self.wait()
        metrics, self.metrics = self.metrics, Metrics()
        return metrics

    def _for_actor(self) -> rl.Weights:
        """Copy the weights to the actor's device: the next update overwrites them in place."""
        return jax.device_put(jax.tree.map(np.array, self.state.weights), self.devices.actor)

    def _learn_from(self, rollout: rl.Rollout, step: int) -> None:
        self.state, metrics = self.update(self.hyperparameters, self.state, rollout, np.int32(step))
        self.metrics = jax.tree.map(np.asarray, metrics)
        if not math.isfinite(self.metrics.loss()):
            raise diverged("the loss", step + rollout.reward.size)
        check_rewards(self.spec, self.state, step)


class _Lost:
    """Stands for episodes that could not be restored, for one step that goes nowhere.

    It is truncated, so that no agent joins two episodes.
    """

    def __init__(self, engine: HostEngine) -> None:
        self.engine = engine

    def step(self, actions: np.ndarray) -> Steps:
        loop, zeros = self.engine.loop, np.zeros(len(actions))
        valid, discount = loop.all if self.engine.has_fillers else None, np.ones_like(zeros, "f4")
        steps = Steps(loop.now.observation, zeros, ~loop.all, loop.all, discount, {}, valid)
        if players := self.engine.agent.spec.players:
            nothing: Any = np.zeros((len(actions), len(players)), np.float32)
            return steps._replace(moves=Move(nothing, nothing > 0, loop.all), valid=loop.all)  # type: ignore[arg-type]
        return steps

    def reset(self, which: Rows, _: None) -> rl.Observation:
        self.engine.loop.envs = self.engine.envs
        return self.engine.envs.reset(which, self.engine.fresh_seeds())


def _explore(
    agent: AgentAdapter,
    constants: Any,
    weights: rl.Weights,
    observation: Any,
    carry: Any,
    counts: Any,
) -> tuple[rl.Decision, Any]:
    """Decide, and say whether all is finite: a discrete action would hide a NaN."""
    (hyperparameters, seed), (step, fillers) = constants, counts
    key = jax.random.key(seed)
    decision = agent.explore(hyperparameters, weights, observation, carry, key, step, fillers)
    total = decision.scores.max() + decision.action.sum() + decision.value.sum()
    return decision._replace(scores=None), jnp.isfinite(total)  # type: ignore[arg-type]
