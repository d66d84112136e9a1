"""Training on a JAX game: acting, stepping and learning as one program, for all seeds at once."""

from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from rlcli import rl
from rlcli.agents.adapter import Hyperparameters, UpdateFigures
from rlcli.errors import UserError, diverged
from rlcli.games.goals import check_rewards
from rlcli.rl.agent import State
from rlcli.rollout.compiled import CompiledCollector, Environments
from rlcli.rollout.episodes import Endings
from rlcli.rollout.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.system.devices import COMPILER_OPTIONS
from rlcli.training.engines import Played, Report
from rlcli.training.engines.devices import mesh_for
from rlcli.training.figures import sums_of
from rlcli.training.plan import Plan
from rlcli.training.spreading import SEEDS, for_each_seed, shared_out

CALL_SECONDS, CALL_STEPS = 0.25, 32_768  # what one call aims at, and the most that it records
CHECKED = ("a weight", "a reward", "an observation", "the network's output", "the loss")


class Record(NamedTuple):
    """What is kept of a rollout. `finite` has a flag for each of `CHECKED`."""

    endings: Endings
    reward: Float[Array, ""]
    value: Float[Array, ""]
    actions: Int[Array, "actions"]
    figures: UpdateFigures
    finite: Bool[Array, "checked"]


RunState = tuple[State, Environments]


class CompiledEngine:
    """Plays and learns from many rollouts in each call of one compiled program.

    How many depends on the clock. The result does not.
    """

    def __init__(self, plan: Plan) -> None:
        assert plan.compiled
        self.agent, self.game, self.seeds = plan.agent, plan.game, plan.seeds
        self.envs, self.rollout_size = plan.settings.envs, plan.settings.rollout_size
        self.collector = CompiledCollector(
            plan.agent, plan.compiled, self.envs, plan.settings.rollout_steps
        )
        self.most_rollouts = max(CALL_STEPS // self.rollout_size, 1)
        self.step, self.rollouts = 0, 1

        streams = (Stream.AGENT, Stream.ENVIRONMENTS, Stream.ACTIONS)
        seeds = np.array([[stream.seed(seed) for stream in streams] for seed in plan.seeds], "u4")
        mesh = mesh_for(plan)
        init = plan.shared("init", jax.jit(shared_out(self._init, mesh)))
        shared = self.agent.hyperparameters, jax.device_get(plan.start)
        self.state: RunState = init(jax.device_put(seeds, jax.NamedSharding(mesh, SEEDS)), shared)
        train = shared_out(for_each_seed(self._train), mesh)
        train = jax.jit(train, donate_argnums=0, compiler_options=COMPILER_OPTIONS)
        self._run = plan.shared("train", train)

    def advance(self, until: int) -> list[Played]:
        start = perf_counter()
        count = min(self.rollouts, -((self.step - until) // self.rollout_size))
        shared = self.agent.hyperparameters, np.int32(self.step), np.int32(count)
        self.state, records = self._run(self.state, shared)
        records = jax.tree.map(lambda x: np.asarray(x)[:, :count], records)
        fitting = count * CALL_SECONDS / (perf_counter() - start)
        self.rollouts = int(np.clip(fitting, 1, self.most_rollouts))
        self._check(records.finite)
        check_rewards(self.agent.spec, self.state[0], self.step)
        played = [self._played(rl.take(records, index)) for index in range(len(self.seeds))]
        self.step += count * self.rollout_size
        return played

    def report(self) -> list[Report]:
        weights = jax.tree.map(np.array, self.agent.eval_weights(self.state[0]))
        return [Report(rl.take(weights, index), {}) for index in range(len(self.seeds))]

    def snapshot(self) -> Snapshot:
        return Snapshot({"agent": self.state[0], "games": self.state[1]}, {"step": self.step})

    def restore(self, saved: Snapshot) -> bool:
        self.state = saved.arrays["agent"], saved.arrays["games"]
        self.step = saved.facts["step"]
        return True

    def close(self) -> None:
        del self.state

    def _init(
        self, seeds: UInt32[Array, "seed 3"], shared: tuple[Hyperparameters, Any]
    ) -> RunState:
        hyperparameters, start = shared

        def one_seed(streams: UInt32[Array, "3"]) -> RunState:
            agent_key, *keys = map(jax.random.key, streams)
            return self.agent.init(hyperparameters, agent_key, start), self.collector.start(*keys)

        # Under `vmap`, the QR factorisations of orthogonal layers can deadlock a CPU's threads.
        return jax.lax.map(one_seed, seeds)

    def _train(
        self, state: RunState, shared: tuple[Hyperparameters, Array, Array]
    ) -> tuple[RunState, Record]:
        """Play `count` rollouts of one seed from `first_step` on, and learn from each."""
        hyperparameters, first_step, count = shared
        one_rollout = jax.jit(self._one_rollout)  # traced once, for its shapes and for the loop

        def record(index: Array, both: tuple[RunState, Record]) -> tuple[RunState, Record]:
            step = first_step + index * self.rollout_size
            state, new = one_rollout(hyperparameters, both[0], step)
            return state, jax.tree.map(lambda old, x: old.at[index].set(x), both[1], new)

        _, shapes = one_rollout.eval_shape(hyperparameters, state, first_step)
        blank = jax.tree.map(lambda x: jnp.zeros((self.most_rollouts, *x.shape), x.dtype), shapes)
        return jax.lax.fori_loop(0, count, record, (state, blank))

    def _one_rollout(
        self, hyperparameters: Hyperparameters, state: RunState, step: Array
    ) -> tuple[RunState, Record]:
        agent_state, envs = state
        weights, fits = agent_state.weights, self.collector.game.fits
        envs, (rollout, values, endings) = self.collector.collect(
            hyperparameters, envs, weights, step
        )
        agent_state, figures = self.agent.update(hyperparameters, agent_state, rollout, step)
        finite = [
            _is_finite(weights),
            _is_finite(rollout.reward),
            fits(rollout.observation) & fits(rollout.next_observation),
            _is_finite(values),
            _is_finite(figures.loss()),
        ]
        actions = self.game.spec.actions.counts(rollout.action)
        record = Record(
            endings, rollout.reward.sum(), values.sum(), actions, figures, jnp.array(finite)
        )
        return (agent_state, envs), record

    def _check(self, finite: Bool[np.ndarray, "seed rollout checked"]) -> None:
        """Raise `UserError` for the first thing that went wrong, if any did."""
        for rollout, what, index in np.argwhere(~finite.transpose(1, 2, 0))[:1]:
            step = self.step + (rollout + 1) * self.rollout_size
            subject = f"{CHECKED[what]} of seed {self.seeds[index]}"
            if CHECKED[what] in ("a reward", "an observation"):
                fault = "not finite" if "reward" in subject else "not finite, or outside its space"
                raise UserError(
                    f"{self.game.name} went wrong by step {step:,}: {subject} is {fault}."
                )
            raise diverged(subject, step)

    def _played(self, record: Record) -> Played:
        endings, episodes = jax.tree.map(np.ravel, record.endings), []
        for index in np.flatnonzero(endings.length).tolist():
            step = self.step + (index // self.envs + 1) * self.envs
            episodes.append((step, endings.episode(index, self.game.metric_names)))
        reward, value = (float(x.sum(dtype=float)) for x in (record.reward, record.value))
        actions = np.sum(record.actions, axis=0)
        return Played(episodes, reward, value, actions, sums_of(record.figures))


def _is_finite(tree: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
