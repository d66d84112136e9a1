"""Training on a JAX game: acting, stepping and learning as one program, for all seeds at once."""

from collections.abc import Callable
from functools import wraps
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from rlcli.errors import UserError, diverged
from rlcli.evaluation.seeds import Stream
from rlcli.rl.agent import Learned, State
from rlcli.runs.states import Snapshot
from rlcli.training.compiled_collector import CompiledCollector, Endings, Environments
from rlcli.training.engine import Played, Report
from rlcli.training.plan import Plan

CALL_SECONDS, CALL_STEPS = 0.25, 32_768  # what one call aims at, and the most that it records
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # where the processor has them
CHECKED = ("a weight", "a reward", "an observation", "the network's output", "the loss")


class Record(NamedTuple):
    """What is kept of a rollout."""

    endings: Endings
    value: Float[Array, ""]
    actions: Int[Array, "actions"]
    learned: Learned
    finite: Bool[Array, "checked"]


Carry = tuple[State, Environments]


class CompiledEngine:
    """How many rollouts a call plays depends on the clock. The result does not."""

    def __init__(self, plan: Plan) -> None:
        assert plan.compiled
        self.plan, self.agent, self.settings = plan, plan.agent, plan.settings
        self.collector = CompiledCollector(plan.settings, plan.compiled, plan.agent)
        self.most = max(CALL_STEPS // plan.settings.rollout_size, 1)
        self.step, self.rollouts = 0, 1
        self.learned = np.zeros((2, len(plan.seeds)))

        streams = (Stream.AGENT, Stream.ENVIRONMENTS, Stream.ACTIONS)
        seeds = np.array([[stream.seed(seed) for stream in streams] for seed in plan.seeds], "u4")
        spread = _spread(plan.device, len(seeds))
        self.carry = jax.jit(self._begin, out_shardings=spread)(seeds, plan.start)
        play = _for_each_seed(self._play, len(seeds))
        self._run = jax.jit(play, donate_argnums=0, compiler_options=WIDE_VECTORS)

    def advance(self, until: int) -> list[Played]:
        size, start = self.settings.rollout_size, perf_counter()
        count = min(self.rollouts, -((self.step - until) // size))
        self.carry, records = self._run(self.carry, (np.int32(self.step), np.int32(count)))
        records = jax.tree.map(lambda x: np.asarray(x)[:, :count], records)
        self.rollouts = int(np.clip(count * CALL_SECONDS / (perf_counter() - start), 1, self.most))
        self._check(records.finite)
        self.learned += np.sum(records.learned, axis=2, dtype=float)
        played = [self._played(_of_seed(records, index)) for index in range(len(self.plan.seeds))]
        self.step += count * size
        return played

    def report(self) -> list[Report]:
        policies = jax.tree.map(np.array, self.agent.policy(self.carry[0]))
        return [
            Report(_of_seed(policies, index), int(updates), float(loss))
            for index, (updates, loss) in enumerate(self.learned.T)
        ]

    def snapshot(self) -> Snapshot:
        arrays = {"agent": self.carry[0], "games": self.carry[1], "learned": self.learned}
        return Snapshot(arrays, {"step": self.step})

    def restore(self, saved: Snapshot) -> bool:
        self.carry = saved.arrays["agent"], saved.arrays["games"]
        self.learned, self.step = saved.arrays["learned"], saved.facts["step"]
        return True

    def close(self) -> None:
        del self.carry

    def _begin(self, seeds: UInt32[Array, "seed 3"], start: Any) -> Carry:
        def one(streams: UInt32[Array, "3"]) -> Carry:
            agent_key, *keys = map(jax.random.key, streams)
            return self.agent.init(agent_key, start), self.collector.start(*keys)

        # Under `vmap`, the QR factorisations of orthogonal layers can deadlock a CPU's threads.
        return jax.lax.map(one, seeds)

    def _play(self, carry: Carry, orders: tuple[Array, Array]) -> tuple[Carry, Record]:
        first_step, count = orders

        @jax.jit  # so that it is traced once, for its shapes and for the loop
        def one_round(state: State, envs: Environments, index: Array) -> tuple[Carry, Record]:
            # All seeds share the step. Told so, `vmap` keeps the loops that it bounds as they are.
            state = state._replace(step=first_step + index * self.settings.rollout_size)
            weights = self.agent.actor(state)
            envs, (rollout, values, endings) = self.collector.collect(envs, weights, state.step)
            state, learned = self.agent.learn(state, rollout)
            fits = self.collector.game.fits
            finite = jnp.array(
                [
                    _is_finite(weights),
                    _is_finite(rollout.reward),
                    fits(rollout.observation) & fits(rollout.next_observation),
                    _is_finite(values),
                    _is_finite(learned.loss),
                ]
            )
            discrete = rollout.action.ravel() if rollout.action.ndim == 2 else jnp.zeros(0, int)
            actions = jnp.bincount(discrete, length=len(self.plan.game.action_names))
            return (state, envs), Record(endings, values.sum(), actions, learned, finite)

        def record(index: Array, both: tuple[Carry, Record]) -> tuple[Carry, Record]:
            carry, new = one_round(*both[0], index)
            return carry, jax.tree.map(lambda old, x: old.at[index].set(x), both[1], new)

        _, shapes = one_round.eval_shape(*carry, count)
        blank = jax.tree.map(lambda x: jnp.zeros((self.most, *x.shape), x.dtype), shapes)
        return jax.lax.fori_loop(0, count, record, (carry, blank))

    def _check(self, finite: Bool[np.ndarray, "seed rollout checked"]) -> None:
        for rollout, what, index in np.argwhere(~finite.transpose(1, 2, 0))[:1]:
            step = self.step + (rollout + 1) * self.settings.rollout_size
            subject = f"{CHECKED[what]} of seed {self.plan.seeds[index]}"
            if CHECKED[what] in ("a reward", "an observation"):
                fault = "not finite" if "reward" in subject else "not finite, or outside its space"
                raise UserError(
                    f"{self.plan.game.name} went wrong by step {step:,}: {subject} is {fault}."
                )
            raise diverged(subject, step)

    def _played(self, record: Record) -> Played:
        envs, episodes = self.settings.envs, []
        endings = jax.tree.map(np.ravel, record.endings)
        for index in np.flatnonzero(endings.length).tolist():
            step = self.step + (index // envs + 1) * envs
            episodes.append((step, endings.episode(index, self.plan.game.metric_names)))
        return Played(
            episodes, float(record.value.sum(dtype=float)), np.sum(record.actions, axis=0)
        )


def _is_finite(tree: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _of_seed(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def _for_each_seed(function: Callable[[Any, Any], Any], seeds: int) -> Callable[[Any, Any], Any]:
    """Map over the first argument. One seed is spared `vmap`, which runs both sides of a branch."""

    @wraps(function)
    def for_one(own: Any, shared: Any) -> Any:
        return jax.tree.map(lambda x: x[None], function(_of_seed(own, 0), shared))

    return jax.vmap(function, in_axes=(0, None)) if seeds > 1 else for_one


def _spread(device: Any, seeds: int) -> jax.NamedSharding:
    """The seeds in equal shares, on as many devices like this one as that allows."""
    devices = jax.local_devices(backend=device.platform)
    count = max(count for count in range(1, len(devices) + 1) if seeds % count == 0)
    return jax.NamedSharding(jax.sharding.Mesh(devices[:count], "seed"), jax.P("seed"))
