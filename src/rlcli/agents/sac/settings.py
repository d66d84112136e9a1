"""The settings of sac."""

from typing import ClassVar, Self

from pydantic import model_validator

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Count, Real, setting
from rlcli.settings.network import NETWORK
from rlcli.settings.replay import EXPLORATION, TwinCriticSettings


class SACSettings(TwinCriticSettings):
    rarely_used: ClassVar = ["dropped_quantiles", "entropy_backup", "pessimism", "policy_delay"]

    initial_temperature: Real = setting(
        1.0, EXPLORATION, "FACTOR", "The entropy's first weight, which is then learned.", gt=0
    )
    target_entropy: Real = setting(
        -1.0,
        EXPLORATION,
        "NATS",
        "What the temperature holds the entropy at, for each action.",
        le=0.69,
    )
    entropy_backup: bool = setting(
        True, LEARNING, "", "Count future entropy as a reward, which pays for longer episodes."
    )
    pessimism: Real = setting(
        1.0,
        LEARNING,
        "FACTOR",
        "Deviations taken off the two critics' mean. 1 gives the smaller value. TQC ignores it.",
        ge=0,
    )
    quantiles: Count = setting(
        0, NETWORK, "COUNT", "Each critic predicts this many quantiles (TQC), such as 25.", le=500
    )
    dropped_quantiles: Count = setting(
        2, LEARNING, "COUNT", "The highest quantiles that TQC's target leaves out, for each critic."
    )

    @model_validator(mode="after")
    def _some_quantiles_stay(self) -> Self:
        if self.quantiles and self.dropped_quantiles >= self.quantiles:
            raise ValueError(
                f"Dropping {self.dropped_quantiles} of {self.quantiles} quantiles leaves none: "
                "set --dropped-quantiles lower, or --quantiles to about 25."
            )
        return self
