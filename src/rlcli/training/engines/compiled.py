"""Training on a JAX game: acting, stepping and learning as one program, for all seeds at once."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from rlcli import rl
from rlcli.agents.adapter import LOG, AgentAdapter, Hyperparameters
from rlcli.errors import UserError, diverged
from rlcli.games.game import Game
from rlcli.games.goals import check_rewards
from rlcli.rl.agent import State
from rlcli.rollout.compiled import Endings, UnderWay, collect
from rlcli.rollout.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.system.devices import compiler_options
from rlcli.training.events import Progress
from rlcli.training.metrics import Metrics

SEEDS = jax.P("seed")
CALL_SECONDS, CALL_STEPS = 0.25, 32_768  # what one call aims at, and the most that it records
CHECKED = ("a weight", "a reward", "an observation", "the network's output", "the loss")


class Record(NamedTuple):
    """What is kept of a rollout. `finite` has a flag for each of `CHECKED`."""

    endings: Endings
    reward: Float[Array, ""]
    value: Float[Array, ""]
    actions: Int[Array, "actions"]
    metrics: Metrics
    finite: Bool[Array, "checked"]


RunState = tuple[State, UnderWay]


class CompiledEngine:
    """Plays and learns from many rollouts in each call of one compiled program.

    How many depends on the clock. The result does not.
    """

    envs, can_save = None, False

    def __init__(
        self,
        agent: AgentAdapter,
        game: Game,
        seeds: Sequence[int],
        start: Any,
        mesh: jax.sharding.Mesh,
    ) -> None:
        assert game.compiled
        self.agent, self.game, self.compiled, self.seeds = agent, game, game.compiled, seeds
        self.rows, self.rollout_size = agent.settings.envs, agent.settings.rollout_size
        self.most_rollouts = max(CALL_STEPS // self.rollout_size, 1)
        log = jax.device_put(agent.log, jax.NamedSharding(mesh, jax.P()))
        self.step, self.rollouts, self.hyperparameters = 0, 1, agent.hyperparameters | {LOG: log}

        # Each device takes its share of the seeds, and waits for no other.
        shared_out: Callable[..., Any] = partial(
            jax.shard_map, mesh=mesh, in_specs=(SEEDS, jax.P()), out_specs=SEEDS, check_vma=False
        )
        programs = (
            jax.jit(shared_out(self._init), compiler_options=compiler_options(runs_once=True)),
            jax.jit(
                shared_out(self._train_each), donate_argnums=0, compiler_options=compiler_options()
            ),
        )
        init, self._run = agent.programs.setdefault(("compiled", mesh, len(seeds)), programs)
        streams = (Stream.AGENT, Stream.ENVIRONMENTS, Stream.ACTIONS)
        own = np.array([[stream.seed(seed) for stream in streams] for seed in seeds], "u4")
        shared = self.hyperparameters, jax.device_get(start)
        self.state: RunState = init(jax.device_put(own, jax.NamedSharding(mesh, SEEDS)), shared)

    def advance(self, until: int) -> list[Progress]:
        start = perf_counter()
        count = min(self.rollouts, -((self.step - until) // self.rollout_size))
        shared = self.hyperparameters, np.int32(self.step), np.int32(count)
        self.state, records = self._run(self.state, shared)
        records = jax.tree.map(lambda x: np.asarray(x)[:, :count], records)
        fitting = count * CALL_SECONDS / (perf_counter() - start)
        self.rollouts = int(np.clip(fitting, 1, self.most_rollouts))
        self._check(records.finite)
        check_rewards(self.agent.spec, self.state[0], self.step)
        first, self.step = self.step, self.step + count * self.rollout_size
        return [self._progress(rl.take(records, index), first) for index in range(len(self.seeds))]

    def plan(self, steps: int) -> None:
        self.hyperparameters |= self.agent.planned(steps)

    def catch_up(self) -> list[tuple[rl.Weights, Metrics]]:
        weights = jax.tree.map(np.array, self.agent.eval_weights(self.state[0]))
        return [(rl.take(weights, index), Metrics()) for index in range(len(self.seeds))]

    def snapshot(self) -> Snapshot:
        return Snapshot({"agent": self.state[0], "games": self.state[1]}, {"step": self.step})

    def restore(self, saved: Snapshot) -> bool:
        self.state = saved.arrays["agent"], saved.arrays["games"]
        self.step = saved.metadata["step"]
        return True

    def close(self) -> None:
        vars(self).pop("state", None)

    def _init(
        self, seeds: UInt32[Array, "seed 3"], shared: tuple[Hyperparameters, Any]
    ) -> RunState:
        hyperparameters, start = shared

        def one_seed(streams: UInt32[Array, "3"]) -> RunState:
            agent_key, game_key, action_key = map(jax.random.key, streams)
            episodes = self.compiled.reset(jax.random.split(game_key, self.rows))
            now = UnderWay(episodes, self.agent.training_carry(self.rows), action_key)
            return self.agent.init(hyperparameters, agent_key, start), now

        # Under `vmap`, the QR factorisations of orthogonal layers can deadlock a CPU's threads.
        return jax.lax.map(one_seed, seeds)

    def _train_each(self, states: RunState, shared: Any) -> tuple[RunState, Record]:
        """Train a device's seeds. A lone one is spared `vmap`, which runs both sides of a branch.

        The step is among what the seeds share, so the loops that it bounds stay as they are.
        """
        if len(jax.tree.leaves(states)[0]) > 1:
            return jax.vmap(self._train, in_axes=(0, None))(states, shared)
        return jax.tree.map(lambda x: x[None], self._train(rl.take(states, 0), shared))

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
        agent, (agent_state, now) = self.agent, state
        weights, key = agent_state.weights, now.action_key

        def decide(observation: rl.Observation, carry: rl.Carry, step: Array) -> rl.Decision:
            return agent.explore(hyperparameters, weights, observation, carry, key, step)

        steps = step + self.rows * jnp.arange(agent.settings.rollout_steps)
        now, (rollout, endings, values, is_sound) = collect(
            self.compiled, now, agent.training_carry(self.rows), decide, steps
        )
        agent_state, figures = agent.update(hyperparameters, agent_state, rollout, step)
        metrics, actions = Metrics.of(figures), agent.spec.actions.counts(rollout.action)
        finite = [
            _is_finite(weights),
            _is_finite(rollout.reward),
            is_sound.all(),
            _is_finite(values),
            _is_finite(metrics.loss()),
        ]
        sums = rollout.reward.sum(), values.sum(), actions
        return (agent_state, now), Record(endings, *sums, metrics, jnp.array(finite))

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

    def _progress(self, record: Record, first: int) -> Progress:
        endings, episodes = jax.tree.map(np.ravel, record.endings), []
        ended = np.flatnonzero(endings.length)
        if self.game.has_opponents:  # self-play ends millions, and their returns show no progress
            ended = ended[ended % self.rows == 0]
        for index in ended.tolist():
            step = first + (index // self.rows + 1) * self.rows
            episodes.append((step, endings.episode(index, self.game.metric_names)))
        reward, value = (float(x.sum(dtype=float)) for x in (record.reward, record.value))
        actions = np.sum(record.actions, axis=0)
        return Progress(self.step, episodes, record.metrics, reward, value, actions)


def _is_finite(tree: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
