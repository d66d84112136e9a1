"""The settings of agents that learn from a log."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from rlcli.settings.common import LEARNING, VALIDATION, Settings
from rlcli.settings.fields import Model, PathText, Positive, setting

DATA = "Data"


def _names(value: Any) -> Any:
    """A column's name may have spaces."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Columns = Annotated[tuple[str, ...], BeforeValidator(_names)]


class DataSettings(Model):
    data: PathText | None = setting(
        None, DATA, "LOG", "Episodes to learn from: a CSV file, or a Minari id or folder."
    )
    observation_columns: Columns = setting(
        (), DATA, "NAMES", "Of a CSV file, with commas between. (all that have no other role)"
    )
    action_columns: Columns = setting(
        (), DATA, "NAMES", "Of a CSV file, with commas between. (those that begin with action)"
    )

    @property
    def log_source(self) -> tuple[str, Columns, Columns] | None:
        return (self.data, self.observation_columns, self.action_columns) if self.data else None


class OfflineSettings(DataSettings, Settings):
    """The settings of an agent that learns from a log alone. Its steps are gradient steps."""

    ignored_settings: ClassVar[tuple[str, ...]] = (
        *("envs", "workers", "rollout_steps", "early_checks", "sides", "pool_share"),
    )

    batch_size: Positive = setting(
        256, LEARNING, "TRANSITIONS", "Drawn from the log for one gradient step.", le=65_536
    )
    test_sample: bool = setting(
        False, VALIDATION, "", "Draw actions in validation, test and display; else take the best."
    )

    @property
    def is_offline(self) -> bool:
        return True

    @property
    def rollout_size(self) -> int:
        return 1

    @property
    def update_size(self) -> int:
        return self.batch_size

    @property
    def samples_in_test(self) -> bool:
        return self.test_sample
