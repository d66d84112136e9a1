"""Where `run` and `tune` train."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rlcli.settings.fields import Model, Positive, Real


class Resources(Model):
    jobs: Annotated[Positive, Field(le=1_024)] | None
    ray: str | None
    cpus: Annotated[Positive, Field(le=4_096)] | None
    gpus: Annotated[Real, Field(ge=0, le=4_096)] | None

    @model_validator(mode="after")
    def _is_for_one_place(self) -> Self:
        if self.ray is None and (self.cpus, self.gpus) != (None, None):
            raise ValueError("--cpus and --gpus are for --ray.\nHere, --jobs shares out the cores.")
        if self.ray is not None and self.jobs:
            raise ValueError("--jobs is for this machine.\nWith --ray, give --cpus and --gpus.")
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise ValueError("--gpus is a share of one GPU, or a whole number.")
        return self
