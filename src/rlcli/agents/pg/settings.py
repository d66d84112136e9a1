"""The settings of pg."""

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Fraction, setting
from rlcli.settings.policy import PolicySettings, WholeEpisodes


class PGSettings(WholeEpisodes, PolicySettings):
    ignored_settings = ("sides", "pool_share")

    epsilon: Fraction = setting(0.0, LEARNING, "0..1", "Share of random actions in training.")
    baseline: bool = setting(
        False, LEARNING, "", "Subtract the critic's value from returns; else it only reports."
    )

    @property
    def learns_whole_episodes(self) -> bool:
        return True

    @property
    def update_size(self) -> int:
        return self.update_episodes * self.episode_steps
