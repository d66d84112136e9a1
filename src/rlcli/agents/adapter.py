"""An agent as the engines and the evaluator call it: with its optional members filled in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.players import AllPlayers
from rlcli.agents.registry import AgentKind
from rlcli.errors import UserError
from rlcli.networks import Torso
from rlcli.plugins.tracebacks import user_code
from rlcli.rl.agent import State
from rlcli.settings.columns import COLUMN_NAME
from rlcli.settings.common import Settings

Hyperparameters = dict[str, Any]
LOG = "<log>"  # beside the hyperparameters of learning: `--data`, which is an argument as they are
TRACER_ERRORS = jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError


class AgentAdapter:
    """Builds an agent, anew inside each compiled program.

    The settings that the agent lists as its `hyperparameters` are arguments of that program, and
    reach the agent as traced values. So another learning rate costs no compilation.
    """

    def __init__(self, kind: AgentKind, settings: Settings, torso: Torso) -> None:
        self.kind, self.settings, self.spec, self.torso = kind, settings, torso.spec, torso
        self.cls = kind.load()
        self.on_policy: bool = self.cls.on_policy
        self.value_based: bool = getattr(self.cls, "value_based", False)
        self.takes_masks: bool = getattr(self.cls, "takes_masks", False)
        self.takes_valid: bool = getattr(self.cls, "takes_valid", False)
        self.log: rl.Log | None = None
        self.programs: dict[Any, Any] = {}  # compiled for it, by whoever runs them
        if self.spec.masked:
            self.check_takes_masks()
        with user_code(kind.name, "as it was made"):
            self.hyperparameters: Hyperparameters = {
                name: _as_number(name, getattr(settings, name))
                for name in getattr(self.cls, "hyperparameters", ())
            }
            self.agent = self._built(settings)

    def retuned(self, settings: Settings) -> Self:
        """Return it for settings that differ only in the seed and in `hyperparameters`."""
        other = type(self)(self.kind, settings, self.torso)
        other.state_shapes, other.programs = self.state_shapes, self.programs
        other.log = self.log
        return other

    def check_takes_masks(self) -> None:
        if not self.takes_masks:
            raise UserError(
                f"{self.kind.name} does not say that it obeys action masks.\n"
                "Have it read rl.mask_of(observation), and give its class `takes_masks = True`."
            )

    def init(self, hyperparameters: Hyperparameters, key: PRNGKeyArray, weights: Any) -> State:
        state = self._traced(hyperparameters).init(key, weights)
        if not (log := hyperparameters.get(LOG)):
            return state
        own = state.weights.normaliser
        measured = log.measured(own, hyperparameters.get("gamma", self.settings.gamma))
        if weights:  # it keeps the statistics that it has
            measured = optax.tree.where(
                own.reward_scale > 0, own, measured.replace(inputs=own.inputs)
            )
        return state._replace(weights=state.weights._replace(normaliser=measured))

    def explore(
        self,
        hyperparameters: Hyperparameters,
        weights: rl.Weights,
        observation: rl.Observation,
        carry: rl.Carry,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        fillers: Any = 0,
    ) -> rl.Decision:
        """Make a decision of training in each environment, after `step` steps and some `fillers`.

        The run has one `key` for them all.
        """
        agent, (envs,) = self._traced(hyperparameters), self.spec.batch_shape(observation)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, step + fillers + jnp.arange(envs))
        epsilon = agent.epsilon(step) if hasattr(agent, "epsilon") else 0
        return agent.act(weights, observation, carry, keys, epsilon=epsilon, sample=True)

    def update(
        self, hyperparameters: Hyperparameters, state: State, rollout: rl.Rollout, step: Array
    ) -> tuple[State, rl.Figures]:
        if log := hyperparameters.get(LOG):
            rollout = rollout._replace(log=log)
        match self._traced(hyperparameters).update(state, rollout, step):
            case (state, dict(figures)):
                for name in figures:
                    if not re.fullmatch(COLUMN_NAME, name):
                        rule = "must be named in letters, digits and _ . / -"
                        raise UserError(f"The figure {name!r} {rule}")
                return state, figures
        raise UserError(f"{self.kind.name}.update must return its state and a dict of figures.")

    def initial_carry(self, envs: int) -> rl.Carry:
        return self.agent.initial_carry(envs) if hasattr(self.agent, "initial_carry") else ()

    def training_carry(self, envs: int) -> rl.Carry:
        """Return an episode's first carry in training, where it may also serve to explore."""
        return getattr(self.agent, "training_carry", self.initial_carry)(envs)

    def planned(self, steps: int) -> Hyperparameters:
        """Return the hyperparameters for a run that is now to last so many steps."""
        return self.hyperparameters | dict.fromkeys(
            {"steps"} & {*self.hyperparameters}, np.int32(steps)
        )

    def epsilon(self, step: ScalarLike) -> float | None:
        """Return the share of random actions in training, for an agent that has one."""
        return float(self.agent.epsilon(step)) if hasattr(self.agent, "epsilon") else None

    def eval_weights(self, state: State) -> rl.Weights:
        """Return the weights that are validated and saved."""
        own = getattr(self.agent, "eval_weights", None)
        return own(state) if own else state.weights

    @cached_property
    def state_shapes(self) -> State:
        """The shapes of the agent's state, found without making it."""
        with traced_code(self.kind.name, "in init()"):
            state = jax.eval_shape(
                lambda values: self.init(values, jax.random.key(0), None), self.hyperparameters
            )
        if not isinstance(getattr(state, "weights", None), rl.Weights):
            raise UserError(
                f"The state that {self.kind.name}.init returns needs a field `weights`.\n"
                "Make it with rl.init_weights, and return it in an rl.TrainState."
            )
        return state

    def _traced(self, hyperparameters: Hyperparameters) -> Any:
        numbers = {name: value for name, value in hyperparameters.items() if name != LOG}
        return self._built(self.settings.model_copy(update=numbers))

    def _built(self, settings: Settings) -> Any:
        agent = self.cls(settings, self.spec, self.torso)
        return AllPlayers(agent, settings, self.spec) if settings.sides else agent


@contextmanager
def traced_code(culprit: str, doing: str) -> Iterator[None]:
    """Do as `user_code` does, and add a remedy where a traced value was taken for a Python one."""
    try:
        with user_code(culprit, doing):
            yield
    except UserError as error:
        if not isinstance(error.__cause__, TRACER_ERRORS):
            raise
        raise UserError(
            f"{error}\n`step` and the agent's `hyperparameters` are traced. Use jnp.where in place "
            "of `if`, or take the setting out of `hyperparameters`."
        ) from error.__cause__


def _as_number(name: str, value: Any) -> np.number:
    if not isinstance(value, int | float):
        raise UserError(
            f"The setting {name} is {value!r}, and only a number can be traced.\n"
            "Take it out of the agent's `hyperparameters`."
        )
    return np.int32(value) if isinstance(value, int) else np.float32(value)
