"""The settings of a3c."""

from typing import Literal

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Positive, Real, setting
from rlcli.settings.network import NETWORK
from rlcli.settings.policy import Bootstrapping, PolicySettings


class A3CSettings(Bootstrapping, PolicySettings):
    network: Literal["feed-forward", "lstm"] = setting(
        "feed-forward", NETWORK, "feed-forward|lstm", "An LSTM remembers the episode so far."
    )
    lstm_size: Positive = setting(64, NETWORK, "WIDTH", "Cells of that LSTM.", le=8_192)
    learning_rate_spread: Real = setting(
        1.0, LEARNING, "FACTOR", "Workers' rates are log-spaced from this many times lower.", ge=1
    )
