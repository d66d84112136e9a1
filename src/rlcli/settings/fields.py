"""What every model of settings is made of."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rlcli.errors import UserError, unknown


def _number(value: Any) -> Any:
    """Read 1e6 as a number even where a whole one is wanted, and never read true as 1."""
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("input should be a number, such as 100000, 1e5 or 0.5") from None


def items(value: Any) -> Any:
    """Read a list as a flag gives it: `64,64` or `[64, 64]`."""
    if isinstance(value, str):
        return value.strip("[]").replace(",", " ").split()
    return value if isinstance(value, list | tuple) else [value]


Number = BeforeValidator(_number)
Items = BeforeValidator(items)

# Counters are 32-bit inside compiled code, and a total is rounded up to a whole rollout.
# A setting narrows these with `gt` and `le`: pydantic drops a bound that its type also has.
Count = Annotated[int, Field(ge=0, lt=2_000_000_000), Number]
Positive = Annotated[int, Field(ge=1, lt=2_000_000_000), Number]
Real = Annotated[float, Number]
Fraction = Annotated[float, Field(ge=0, le=1), Number]
PathText = Annotated[
    str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]


def setting(default: Any, group: str, unit: str, description: str, **bounds: Any) -> Any:
    """Define a field, with the heading and the unit under which the help shows it.

    `bounds` are pydantic's, such as `gt`.
    """
    shown: dict[str, Any] = {"group": group, "unit": unit}
    return Field(default, description=description, json_schema_extra=shown, **bounds)


class Setting(NamedTuple):
    name: str
    default: Any
    description: str
    group: str = "Agent"
    unit: str = "VALUE"


class Model(BaseModel):
    """A frozen set of values, which refuses unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    without_flag: ClassVar[tuple[str, ...]] = ()
    ignored_settings: ClassVar[tuple[str, ...]] = ()  # inherited settings that no help lists
    rarely_used: ClassVar[Sequence[str]] = ()  # a class's own, which only --help-all lists

    @classmethod
    def settings(cls) -> list[Setting]:
        """Return the fields that get a flag, as the help shows them."""
        settings = []
        for name, field in cls.model_fields.items():
            shown: Any = field.json_schema_extra or {}
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            if name not in cls.without_flag:
                settings.append(Setting(name, default, field.description or "", **shown))
        return settings

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str = "setting") -> Self:
        """Validate a user's values, with errors in the user's terms."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown(kind, key, cls.model_fields)
        return cls.validated(values, kind)

    @classmethod
    def validated(cls, values: Mapping[str, Any], kind: str = "setting") -> Self:
        """Do as `parse` does, but leave unknown keys to the model."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = []
            for problem in error.errors():
                reason = problem["msg"].removeprefix("Value error, ")
                if problem["loc"]:
                    key = str(problem["loc"][0])
                    given = f"{key.replace('_', '-')} = {values.get(key)}"
                    given = given if len(given) <= 100 else f"{given[:100]}..."
                    reason = f"Bad {kind} {given}: {reason[0].lower()}{reason[1:]}."
                lines.append(reason)
            raise UserError("\n".join(dict.fromkeys(lines))) from None


def as_flag_value(value: Any) -> str:
    """Return a value as one would type it."""
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return json.dumps(value) if isinstance(value, bool) else str(value)


def number(value: float | None, decimals: int = 2) -> str:
    """Return a figure as people read it, or a dash where there is none."""
    if value is None:
        return "-"
    if abs(value) >= 1000 or value == round(value):
        return f"{round(value):,}"
    return f"{value:.{decimals}f}" if abs(value) >= 1 else f"{value:.3g}"
