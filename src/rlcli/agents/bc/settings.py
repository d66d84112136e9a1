"""The settings of bc."""

from rlcli.settings.data import OfflineSettings


class BCSettings(OfflineSettings):
    ignored_settings = (*OfflineSettings.ignored_settings, "gamma", "reward")

    @property
    def only_imitates(self) -> bool:
        return True
