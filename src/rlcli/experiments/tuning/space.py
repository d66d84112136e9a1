"""The settings that a search varies, each with its range or its choices."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rlcli.errors import UserError
from rlcli.settings import layers
from rlcli.settings.common import VALIDATION, Settings
from rlcli.settings.fields import Model, Real, as_flag_value

Space = dict[str, BaseDistribution]
BUILT_IN = Path(__file__).with_name("spaces.toml")
# With these or a setting of validation varied, the trials' scores could not be compared.
FIXED = (
    *("steps", "max_seconds", "seed", "epoch_steps", "save_seconds", "checkpoint_epochs"),
    *("metrics", "track", "device", "workers", "init_from"),
)
FORMS = "Write a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }."


class Range(Model):
    low: Real
    high: Real
    log: bool = False


def built_in_space(settings: Settings, given: Collection[str]) -> Space:
    """Return the agent's space, less the settings that are `given`. A list gains the preset's."""
    tables, space = layers.read_toml(BUILT_IN), {}
    for key, values in (tables["any"] | tables.get(settings.agent, {})).items():
        if key not in (*given, *settings.ignored_settings):
            values = (
                sorted({*values, getattr(settings, key)}) if isinstance(values, list) else values
            )
            space[key] = _distribution(key, values, settings)
    if not space:
        raise UserError("Every setting of the built-in space is given.\nName others with --space.")
    return space


def read_space(path: Path, settings: Settings, given: Collection[str]) -> Space:
    """Read a user's space. Raise `UserError` unless both ends of each range are valid."""
    content, remedy = layers.read_toml(path), f"It stands in {path}."
    tunable = [
        each.name
        for each in settings.settings()
        if each.name not in FIXED and each.group != VALIDATION
    ]
    space = {}
    for key, values in layers.checked(type(settings), content, remedy).items():
        if key not in tunable:
            raise UserError(f"{key} cannot be tuned: all trials share it.\nTake it out of {path}.")
        if key in given:
            raise UserError(
                f"{key} is given a value, and also stands in {path}.\nKeep one of them."
            )
        try:
            space[key] = _distribution(key, values, settings)
        except UserError as error:
            raise UserError(f"In {path}, for {key}:\n{error}") from error
    if not space:
        raise UserError(f"{path} names no setting.\n{FORMS}")
    return space


def point_of(settings: Settings, space: Space) -> dict[str, Any]:
    """Return those values of the settings that lie in the space, as Optuna holds them."""
    values, point = settings.model_dump(mode="json"), {}
    for key, distribution in space.items():
        if isinstance(distribution, CategoricalDistribution):
            is_inside = _as_choice(values[key]) in distribution.choices
        else:
            assert isinstance(distribution, FloatDistribution | IntDistribution)
            is_inside = (
                values[key] is not None and distribution.low <= values[key] <= distribution.high
            )
        if is_inside:
            point[key] = _as_choice(values[key])
    return point


def _distribution(key: str, values: Any, settings: Settings) -> BaseDistribution:
    def checked(value: Any) -> Any:
        return settings.changed(**{key: value}).model_dump(mode="json")[key]

    if isinstance(values, list) and values:
        return CategoricalDistribution([*dict.fromkeys(_as_choice(checked(x)) for x in values)])
    if not isinstance(values, Mapping) or values.keys().isdisjoint(Range.model_fields):
        raise UserError(FORMS)
    bounds = Range.parse(values, "key")
    low, high = checked(bounds.low), checked(bounds.high)
    if type(low) not in (int, float):
        raise UserError("It is not a number, so it has no range.\nWrite a list of choices.")
    if low >= high or (bounds.log and low <= 0):
        raise UserError("A range needs `low` below `high` and, with `log`, above 0.")
    kind: Any = IntDistribution if isinstance(low, int) else FloatDistribution
    return kind(low, high, log=bounds.log)


def _as_choice(value: Any) -> Any:
    """Optuna stores no list, so the widths [64, 64] are the text of their flag."""
    return as_flag_value(value) if isinstance(value, list) else value
