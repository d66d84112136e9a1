"""An agent's decisions outside training, each fixed by its episode's seed and its step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
from jaxtyping import Array, Int, UInt32

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.games.batch import TestEnvs
from rlcli.settings.common import Settings
from rlcli.system.packing import Packed

VARIED_EPSILON = 0.05


class EvalMode(NamedTuple):
    """How a policy plays in validation, `test` and `display`."""

    epsilon: float = 0
    sample: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.test_epsilon, settings.samples_in_test)

    @classmethod
    def varied(cls, agent: AgentAdapter) -> Self:
        """Return a mode in which two policies do not play one game again and again."""
        return cls(VARIED_EPSILON) if agent.value_based else cls(sample=True)

    def __str__(self) -> str:
        words = ["sampling"] * self.sample + [f"epsilon {self.epsilon:g}"] * bool(self.epsilon)
        return ", ".join(words) or "greedy"


class Actor:
    """Holds the compiled program that decides for a batch of episodes."""

    def __init__(self, agent: AgentAdapter) -> None:
        self.agent = agent
        self.decide = jax.jit(self.decide_traced, static_argnames="mode")
        self.packed: dict[EvalMode, Packed] = {}

    def initial_carry(self, rows: int) -> rl.Carry:
        return self.agent.initial_carry(rows)

    def on_host(
        self, weights: rl.Weights, mode: EvalMode, envs: TestEnvs | None = None
    ) -> Callable[..., rl.Decision]:
        """Return `decide` for many calls with these weights. It gives NumPy's arrays."""
        if mode not in self.packed:
            self.packed[mode] = Packed(partial(self.decide_traced, mode=mode))
        return self.packed[mode].bind(weights)

    def decide_traced(
        self,
        weights: rl.Weights,
        observation: rl.Observation,
        carry: rl.Carry,
        seeds: UInt32[Array, "batch"],
        steps: Int[Array, "batch"],
        mode: EvalMode,
    ) -> rl.Decision:
        keys = jax.vmap(lambda seed, step: jax.random.fold_in(jax.random.key(seed), step))(
            seeds, steps
        )
        return self.agent.agent.act(weights, observation, carry, keys, **mode._asdict())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.agent,)
