"""The settings of td3."""

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Real, setting
from rlcli.settings.replay import EXPLORATION, TwinCriticSettings


class TD3Settings(TwinCriticSettings):
    action_noise: Real = setting(
        0.1, EXPLORATION, "NUMBER", "Deviation of training's actions, in half-ranges.", ge=0
    )
    target_noise: Real = setting(
        0.2, LEARNING, "NUMBER", "Deviation of the noise that smooths the target's action.", ge=0
    )
    target_noise_clip: Real = setting(0.5, LEARNING, "NUMBER", "That noise's largest size.", ge=0)
