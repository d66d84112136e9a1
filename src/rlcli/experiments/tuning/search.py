"""A search: its space, its folder, and the settings of each run in it."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import tomli_w
from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial

from rlcli.errors import UserError, writing
from rlcli.experiments.settings import Request
from rlcli.experiments.tuning import layout
from rlcli.experiments.tuning.layout import BEST, FINALISTS, HELD_OUT, TRIALS
from rlcli.experiments.tuning.space import Space, built_in_space, read_space
from rlcli.runs import folder, migrations
from rlcli.runs.durable import write_whole
from rlcli.settings.columns import AGREEMENT
from rlcli.settings.common import Settings
from rlcli.system.paths import home
from rlcli.training.config import BEGAN_WITH, RunConfig, resolve

DEFAULT = 0  # the number of the trial that has the preset's values
EPOCHS, VALIDATION_EPISODES = 5, 10  # the fewest that a trial has, unless the user says otherwise
FOR_TRIALS = ("epoch_steps", "validation_episodes", "checkpoint_epochs")
# Each --seed has its own block of run seeds. The trials count from its start, and the later stages
# from these offsets. A search has far fewer trials than the first.
BLOCK, OFFSETS = 12_000, {FINALISTS: 10_000, HELD_OUT: 11_000}
BLOCKS = 2_000_000_000 // BLOCK  # that the range of a run's seed holds
FIXED_LENGTH = {"steps_limit": 0}  # trials are compared at equal steps
FIRST_SEED = "the first seed"


class Search(NamedTuple):
    """`resolved` has the settings of the first trial, which are the default's."""

    request: Request
    resolved: RunConfig
    space: Space
    out: Path
    usual_epoch_steps: int  # for the finalists, which are not pruned
    first_seed: int  # of its block

    @classmethod
    def of(cls, request: Request, out: Path | None) -> Self:
        """Check the settings and the space. No file is changed."""
        request = request.model_copy(update={"flags": request.flags | FIXED_LENGTH})
        resolved = resolve(request.agent, request.flags, request.config)
        out = out or home() / folder.RUNS / f"{folder.name_for(resolved.settings)}-search"
        kept = migrations.earlier_defaults(
            layout.stored_identity(out) or {}, resolved.kind.settings
        )
        if kept and BEGAN_WITH not in request.flags:
            return cls.of(
                request.model_copy(update={"flags": request.flags | {BEGAN_WITH: kept}}), out
            )
        settings, given = resolved.settings, resolved.chosen
        epoch_steps = min(settings.epoch_steps, -(-settings.steps // EPOCHS))
        wanted = epoch_steps, max(settings.validation_episodes, VALIDATION_EPISODES), 0
        values = zip(FOR_TRIALS, wanted, strict=True)
        settings = settings.changed(**{key: value for key, value in values if key not in given})
        if settings.stop_at is not None or settings.best_by:
            raise UserError(
                "A trial's score is its last reward.\nLeave out --stop-at and --best-by."
            )
        if not (settings.has_game or settings.only_imitates):
            raise UserError("A log cannot tell which trial plays best.\nName a game with --game.")
        if settings.has_game and not settings.validation_episodes:
            raise UserError("Trials are judged by validation.\nSet --validation-episodes above 0.")
        if request.space:
            space = read_space(request.space, settings, given)
        else:
            space = built_in_space(settings, given)
        layout.check_usable(out)
        first_seed, usual = _first_seed(out, settings.seed), resolved.settings.epoch_steps
        return cls(request, resolved._replace(settings=settings), space, out, usual, first_seed)

    @property
    def default(self) -> Settings:
        return self.resolved.settings

    @property
    def column(self) -> str:
        """The one of progress.csv that judges a trial."""
        return "validation_reward" if self.default.has_game else AGREEMENT

    def identity(self) -> dict[str, Any]:
        """Return what must stay the same for a search to go on, as JSON gives it back."""
        space = {key: distribution_to_json(values) for key, values in self.space.items()}
        settings = {k: v for k, v in self.default.flat().items() if k not in ("device", "track")}
        return json.loads(
            json.dumps({"the space": space} | settings | {FIRST_SEED: self.first_seed})
        )

    def settings_of(self, trial: FrozenTrial) -> Settings:
        """Return a trial's settings: those that `train` gives its values, and its own seed."""
        request, default = self.request, self.default
        settings = resolve(request.agent, request.flags | trial.params, request.config).settings
        shared = default.model_dump(include={*FOR_TRIALS, "steps"})
        return settings.changed(**shared, seed=self.first_seed + trial.number)

    def final_settings(self, trial: FrozenTrial, seed: int) -> Settings:
        return self.settings_of(trial).changed(seed=seed, epoch_steps=self.usual_epoch_steps)

    def values_of(self, trial: FrozenTrial) -> dict[str, Any]:
        """Return its value of each setting in the space. The default's may lie outside that."""
        default = self.default.model_dump(mode="json")
        return {key: trial.params.get(key, default[key]) for key in self.space}

    def trial_folder(self, number: int) -> Path:
        return self.out / TRIALS / f"trial-{number}"

    def final_folders(self, stage: str, number: int) -> dict[int, Path]:
        """Return by seed the runs of a trial's values in a stage: `FINALISTS` or `HELD_OUT`."""
        first, root = self.first_seed + OFFSETS[stage], self.out / stage / f"trial-{number}"
        seeds = range(first, first + self.request.budget.seeds)
        return {seed: folder.of_seed(root, seed) for seed in seeds}

    def write_best(self, trial: FrozenTrial) -> None:
        """Write what the user gave and what the trial chose, as a file for `train --config`."""
        given = self.resolved.chosen.keys() - {"seed", "track"}
        values = self.settings_of(trial).model_dump(
            mode="json", include={"agent", *given, *self.space}, exclude_none=True
        )
        text = tomli_w.dumps({key: value for key, value in values.items() if value != {}})
        with writing(self.out / BEST):
            write_whole(self.out / BEST, text)


def _first_seed(out: Path, seed: int) -> int:
    """A search keeps the seeds that it began with. Those of version 0.2 counted from --seed."""
    if stored := layout.stored_identity(out):
        return stored.get(FIRST_SEED, stored["seed"])
    if seed >= BLOCKS:
        raise UserError(
            f"Each search takes {BLOCK:,} seeds of its own, so --seed {seed} is too large.\n"
            f"Give one below {BLOCKS:,}."
        )
    return seed * BLOCK
