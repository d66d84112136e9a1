"""What `rlcli tune` was asked for. A worker is handed this, and trusts nothing in the folder."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rlcli.settings.fields import Count, Model, Positive, Real


class Budget(Model):
    """`max_seconds` is for the trials. Then the `finalists` and the default train on `seeds`."""

    trials: Annotated[Positive, Field(le=2_000)]
    max_seconds: Annotated[Real, Field(gt=0)] | None
    finalists: Annotated[Positive, Field(le=20)]
    seeds: Annotated[Count, Field(gt=1, le=100)]


class Request(Model):
    """`flags` are the settings and parts that all trials share, over those of `config`."""

    agent: str
    flags: dict[str, Any]
    config: Path | None
    space: Path | None
    budget: Budget
    deadline: float | None = None  # as `time.time()` gives it
