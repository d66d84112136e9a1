"""A search: its space, its folder, and the settings of each run in it."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import tomli_w
from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial

from rlcli.errors import UserError, writing
from rlcli.runs import folder
from rlcli.runs.durable import write_whole
from rlcli.settings.common import Settings
from rlcli.training.resolution import Resolved, resolve
from rlcli.tuning.settings import Request
from rlcli.tuning.space import Space, built_in_space, read_space

DEFAULT = 0  # the number of the trial that has the preset's values
EPOCHS, VALIDATION_EPISODES = 5, 10  # the fewest that a trial has, unless the user says otherwise
FOR_TRIALS = ("epoch_steps", "validation_episodes", "checkpoint_epochs")
FRESH_SEEDS = 10_000  # after the first trial's seed; far more than a search has trials
BEST, PICTURE = "best.toml", "search.png"


class Search(NamedTuple):
    """`resolved` has the settings of the first trial, which are the default's."""

    request: Request
    resolved: Resolved
    space: Space
    out: Path
    usual_epoch_steps: int  # for the finalists, which are not pruned

    @classmethod
    def of(cls, request: Request, out: Path | None) -> Self:
        """Check the settings and the space. No file is changed."""
        resolved = resolve(request.agent, request.flags, request.config)
        settings, given = resolved.settings, resolved.chosen
        epoch_steps = min(settings.epoch_steps, -(-settings.steps // EPOCHS))
        wanted = epoch_steps, max(settings.validation_episodes, VALIDATION_EPISODES), 0
        values = zip(FOR_TRIALS, wanted, strict=True)
        settings = settings.changed(**{key: value for key, value in values if key not in given})
        if settings.stop_at is not None or settings.best_by:
            raise UserError(
                "A trial's score is its last reward.\nLeave out --stop-at and --best-by."
            )
        if not settings.validation_episodes:
            raise UserError("Trials are judged by validation.\nSet --validation-episodes above 0.")
        settings.changed(seed=settings.seed + FRESH_SEEDS + request.budget.seeds)
        if request.space:
            space = read_space(request.space, settings, given)
        else:
            space = built_in_space(settings, given)
        out = out or folder.RUNS / f"{folder.name_for(settings)}-search"
        return cls(
            request, resolved._replace(settings=settings), space, out, resolved.settings.epoch_steps
        )

    @property
    def default(self) -> Settings:
        return self.resolved.settings

    @property
    def fresh_seeds(self) -> range:
        first = self.default.seed + FRESH_SEEDS
        return range(first, first + self.request.budget.seeds)

    def identity(self) -> dict[str, Any]:
        """Return what must stay the same for a search to go on, as JSON gives it back."""
        space = {key: distribution_to_json(values) for key, values in self.space.items()}
        settings = {k: v for k, v in self.default.flat().items() if k not in ("device", "track")}
        return json.loads(json.dumps({"the space": space} | settings))

    def settings_of(self, trial: FrozenTrial) -> Settings:
        """Return a trial's settings: those that `train` gives its values, and its own seed."""
        request, default = self.request, self.default
        settings = resolve(request.agent, request.flags | trial.params, request.config).settings
        shared = default.model_dump(include={*FOR_TRIALS, "steps"})
        return settings.changed(**shared, seed=default.seed + trial.number)

    def final_settings(self, trial: FrozenTrial, seed: int) -> Settings:
        return self.settings_of(trial).changed(seed=seed, epoch_steps=self.usual_epoch_steps)

    def values_of(self, trial: FrozenTrial) -> dict[str, Any]:
        """Return its value of each setting in the space. The default's may lie outside that."""
        default = self.default.model_dump(mode="json")
        return {key: trial.params.get(key, default[key]) for key in self.space}

    def trial_folder(self, number: int) -> Path:
        return self.out / "trials" / f"trial-{number}"

    def final_folder(self, number: int, seed: int) -> Path:
        return folder.of_seed(self.out / "finalists" / f"trial-{number}", seed)

    def write_best(self, trial: FrozenTrial) -> None:
        """Write what the user gave and what the trial chose, as a file for `train --config`."""
        given = self.resolved.chosen.keys() - {"seed", "track"}
        values = self.settings_of(trial).model_dump(
            mode="json", include={"agent", *given, *self.space}, exclude_none=True
        )
        with writing(self.out / BEST):
            write_whole(
                self.out / BEST, tomli_w.dumps({k: v for k, v in values.items() if v != {}})
            )
