"""The settings of iql."""

from rlcli.settings.common import LEARNING
from rlcli.settings.data import OfflineSettings
from rlcli.settings.fields import Real, setting


class IQLSettings(OfflineSettings):
    expectile: Real = setting(
        0.7, LEARNING, "0..1", "From 0.5, the log's own values, towards its best.", gt=0, lt=1
    )
    inverse_temperature: Real = setting(
        3.0, LEARNING, "FACTOR", "How much a standardised advantage counts; 0 only clones.", ge=0
    )
    tau: Real = setting(
        0.005, LEARNING, "0..1", "The online critics' weight in a target's move.", gt=0, le=1
    )
