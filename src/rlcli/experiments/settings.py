"""The options of `run`, `tune` and `auto`. A definition gives the flag, its help and its check."""

from pathlib import Path
from typing import Any, Self

from pydantic import create_model, model_validator

from rlcli.settings.common import RUN, Settings
from rlcli.settings.fields import Count, Model, Positive, Real, setting

WHERE, SEARCH = "Where the runs train", "Search"


class Resources(Model):
    jobs: Positive | None = setting(
        None, WHERE, "COUNT", "Runs at a time. (one a core, as memory allows)", le=1_024
    )
    ray: str | None = setting(None, WHERE, "ADDRESS", "A Ray cluster: HOST:PORT or auto.")
    cpus: Positive | None = setting(None, WHERE, "COUNT", "Ray's CPUs for a run. (1)", le=4_096)
    gpus: Real | None = setting(
        None, WHERE, "COUNT", "Ray's GPUs for a run, such as 0.5. (0)", ge=0, le=4_096
    )

    @model_validator(mode="after")
    def _is_for_one_place(self) -> Self:
        if self.ray is None and (self.cpus, self.gpus) != (None, None):
            raise ValueError("--cpus and --gpus are for --ray.\nHere, --jobs shares out the cores.")
        if self.ray is not None and self.jobs:
            raise ValueError("--jobs is for this machine.\nWith --ray, give --cpus and --gpus.")
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise ValueError("--gpus is a share of one GPU, or a whole number.")
        return self


class Budget(Model):
    trials: Positive = setting(
        40, SEARCH, "COUNT", "Runs to try; the first is the default.", le=2_000
    )
    max_seconds: Real | None = setting(
        None, SEARCH, "SECONDS", "End the trials by then, and go on to the finalists.", gt=0
    )
    finalists: Positive = setting(
        3, SEARCH, "COUNT", "The best trials, to train again beside the default.", le=20
    )
    seeds: Count = setting(5, SEARCH, "COUNT", "Fresh seeds for each of those.", gt=1, le=100)


class Request(Model):
    """What `tune` was asked for. A worker is handed this, and trusts nothing in the folder.

    `flags` are the settings and parts that all trials share, over those of `config`.
    """

    agent: str
    flags: dict[str, Any]
    config: Path | None
    space: Path | None
    budget: Budget
    deadline: float | None = None  # as `time.time()` gives it


_AS_FOR_A_RUN: dict[str, Any] = {
    name: (Settings.model_fields[name].annotation, Settings.model_fields[name])
    for name in (
        *("seed", "workers", "action_masks", "metrics", "track", "compiled", "device"),
        *("validation_max_steps", "stop_at", "sides", "game_args", "validation_game_args"),
    )
}
AutoSettings: Any = create_model(  # what `rlcli train auto` takes; it chooses the rest
    "AutoSettings",
    __base__=Model,
    max_seconds=(Real, setting(300.0, RUN, "SECONDS", "For the race and its winner.", gt=0)),
    envs=(
        Positive | None,
        setting(None, RUN, "COUNT", "The most copies of the game at any time.", le=1024),
    ),
    **_AS_FOR_A_RUN,
)
AutoSettings.without_flag = ("game_args", "validation_game_args")
