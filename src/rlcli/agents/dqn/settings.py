"""The settings of the value agents."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Count, Fraction, Positive, Real, setting
from rlcli.settings.network import NETWORK
from rlcli.settings.replay import EXPLORATION, REPLAY, ReplaySettings


class DQNSettings(ReplaySettings):
    rarely_used: ClassVar = [
        *("anneal_steps", "n_step_start", "gamma_start", "loss", "tau", "average_steps"),
        *("importance_exponent", "shared_streams", "value_bins", "value_limit", "value_symlog"),
    ]

    double: bool = setting(
        True, LEARNING, "", "The online network picks the next action and the target values it."
    )
    anneal_steps: Count = setting(
        0, LEARNING, "STEPS", "Move to --n-step and --gamma from their starts over this many steps."
    )
    n_step_start: Positive = setting(10, LEARNING, "STEPS", "--n-step as annealing starts.", le=100)
    gamma_start: Real = setting(0.97, LEARNING, "0..1", "--gamma as annealing starts.", ge=0, lt=1)
    loss: Literal["huber", "squared"] = setting(
        "huber", LEARNING, "huber|squared", "Penalty on the TD error, with no --value-bins."
    )
    target_steps: Positive = setting(1_000, LEARNING, "STEPS", "Period of the target's moves.")
    tau: Real = setting(
        1.0, LEARNING, "0..1", "The online network's weight in a move; 1 copies it.", gt=0, le=1
    )
    average_steps: Count = setting(
        0,
        LEARNING,
        "STEPS",
        "Validate and save a moving average of the weights, about this long; 0 takes the latest.",
    )

    priority_exponent: Fraction = setting(
        0.0, REPLAY, "0..1", "Draw a transition by its last error to this power; 0 is uniform."
    )
    importance_exponent: Fraction = setting(
        0.4, REPLAY, "0..1", "How far the loss is weighted to undo the bias of priorities."
    )

    epsilon_start: Fraction = setting(
        1.0, EXPLORATION, "0..1", "Share of random actions as the warm-up ends."
    )
    epsilon_end: Fraction = setting(0.01, EXPLORATION, "0..1", "The share that it falls to.")
    epsilon_steps: Positive = setting(10_000, EXPLORATION, "STEPS", "Length of that linear fall.")

    dueling: bool = setting(True, NETWORK, "", "Separate streams for value and advantages.")
    shared_streams: bool = setting(False, NETWORK, "", "Dueling streams share the hidden layers.")
    value_bins: Count = setting(
        0, NETWORK, "COUNT", "Predict each value as a histogram (HL-Gauss), such as 51.", le=1_001
    )
    value_limit: Real = setting(
        10.0, NETWORK, "VALUE", "The histogram covers the values from minus this to this.", gt=0
    )
    value_symlog: bool = setting(False, NETWORK, "", "Its bins widen as the values grow.")

    @model_validator(mode="after")
    def _a_histogram_has_bins(self) -> Self:
        if self.value_bins == 1:
            raise ValueError(
                "One bin cannot tell values apart: set --value-bins to 0, or about 51."
            )
        return self

    @property
    def steps_of_annealing(self) -> int:
        return self.epsilon_steps

    @property
    def longest_n_step(self) -> int:
        return max(self.n_step, self.n_step_start) if self.anneal_steps else self.n_step
