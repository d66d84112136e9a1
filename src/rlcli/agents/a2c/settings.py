"""The settings of a2c."""

from typing import ClassVar, Literal

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import setting
from rlcli.settings.policy import Continuous, RolloutSettings, WholeEpisodes


class A2CSettings(WholeEpisodes, Continuous, RolloutSettings):
    rarely_used: ClassVar = ["update_episodes", "episode_steps"]

    returns: Literal["gae", "monte-carlo"] = setting(
        "gae", LEARNING, "gae|monte-carlo", "Learn from each rollout, or from whole episodes."
    )

    @property
    def learns_whole_episodes(self) -> bool:
        return self.returns == "monte-carlo"

    @property
    def update_size(self) -> int:
        return self.update_episodes * self.episode_steps * self.learns_whole_episodes
