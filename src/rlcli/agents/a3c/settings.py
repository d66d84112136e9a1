"""The settings of a3c."""

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Real, setting
from rlcli.settings.policy import RolloutSettings


class A3CSettings(RolloutSettings):
    learning_rate_spread: Real = setting(
        1.0, LEARNING, "FACTOR", "Workers' rates are log-spaced from this many times lower.", ge=1
    )
