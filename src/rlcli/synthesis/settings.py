"""The game arguments of Synthesis.

A stored run has the default of any argument that it does not name. So the defaults never change,
and presets.toml has the values that a new run trains with.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from rlcli.settings.fields import Fraction, Model, PathText, Positive, Real, setting
from rlcli.settings.layers import as_list
from rlcli.synthesis.recipes import RECIPES, USUAL

DEFINE = r"[A-Za-z_][A-Za-z0-9_$]*(=[^\r\n]*)?"
AFTER_A_FILE = re.compile(r"(?i)(?:(?<=\.[vf])|(?<=\.sv|\.vh)|(?<=\.svh)), *")


def _commands(text: str) -> str:
    """Refuse slashes, quotes and `!`. A stored run's commands are held to more, in stored.py."""
    if not re.fullmatch(r"[a-z&][\w&.; -]*", text, re.ASCII):
        raise ValueError("a transformation is ABC commands, of letters, digits and & . ; - _")
    return text


def _between_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _files(value: Any) -> Any:
    """Split `a.v,b.v`. A comma anywhere else is part of a name."""
    if isinstance(value, str) and len(names := AFTER_A_FILE.split(value)) > 1:
        return names
    return value


def _program(name: str) -> str:
    """Make a path absolute, and leave a bare name to be looked for on the PATH."""
    return _absolute(name) if os.sep in name else name


def _absolute(path: str) -> str:
    """Make a path absolute, so that a run's files are found again from any folder."""
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


Name = Annotated[PathText, Field(pattern=r"^[^\x00]*$")]
File = Annotated[Name, AfterValidator(_absolute)]
Program = Annotated[Name, AfterValidator(_program)]
Design = Annotated[File | Annotated[tuple[File, ...], Field(min_length=1)], BeforeValidator(_files)]
Folders = Annotated[tuple[File, ...], BeforeValidator(_between_commas)]
Defines = Annotated[
    tuple[Annotated[str, Field(pattern=f"^{DEFINE}$")], ...], BeforeValidator(_between_commas)
]
Module = Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_$]*)?$")]
Transformations = Annotated[
    tuple[Annotated[str, AfterValidator(_commands)], ...],
    Field(min_length=2, max_length=64),
    BeforeValidator(_between_commas),
]


class SynthesisArgs(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    design: Design | None = setting(
        None, "", "FILES", "Verilog files or their list (.f); or one .blif, .bench, .pla or AIGER."
    )
    includes: Folders | None = setting(None, "", "FOLDERS", "Where Verilog's includes also lie.")
    defines: Defines | None = setting(None, "", "LIST", "Verilog's macros, as NAME or NAME=VALUE.")
    top: Module = setting("", "", "MODULE", "Its top module, if more than one could be.")
    target: Literal["fpga", "cells"] = setting(
        "fpga", "", "fpga|cells", "Count LUTs and levels, or cells' area and picoseconds."
    )
    lut_inputs: Positive = setting(6, "", "COUNT", "fpga: of a LUT.", gt=1, le=12)
    max_levels: Positive | None = setting(
        None, "", "COUNT", "fpga: the limit, if not the unoptimised circuit's depth."
    )
    library: File | None = setting(None, "", "FILE", "cells: the Liberty file.")
    clock_period: Real | None = setting(
        None, "", "PS", "cells: the limit, if not the unoptimised circuit's delay.", gt=0, le=1e9
    )
    length: Positive = setting(50, "", "STEPS", "Of an episode.", le=10_000)
    transformations: Transformations = setting(
        USUAL, "", "LIST", "The actions, with commas between: ABC commands, or recipes' names."
    )
    reward: Literal["gain", "table"] = setting(
        "gain", "", "gain|table", "Percent of the area saved, or the table of DRiLLS."
    )
    observation: Literal["progress", "counts"] = setting(
        "progress", "", "progress|counts", "How the episode is going, or DRiLLS's nine figures."
    )
    detours: Fraction = setting(
        0.8, "", "0..1", "Share of training episodes that start from the best circuit so far."
    )
    detour_length: Positive = setting(12, "", "STEPS", "Of those episodes.", le=10_000)
    tolerance: Fraction = setting(
        0.0, "", "0..1", "Detours also start from circuits that are this much larger than the best."
    )
    give_up: Fraction = setting(
        0.0, "", "0..1", "End a training episode that is this much larger than the best; 0 never."
    )
    restructure: bool = setting(
        False, "", "", "Also start from restructured circuits, such as the collapsed design."
    )
    pace: bool = setting(False, "", "", "In training, rest slow transformations that gain little.")
    use_slack: bool = setting(
        False, "", "", "fpga: map for the fewest LUTs within the limit, not for the fewest levels."
    )
    polish_seconds: Real = setting(
        0.0, "", "SECONDS", "fpga: time to improve the best circuit's netlist.", ge=0, le=1e6
    )
    abc: Program | None = setting(None, "", "PROGRAM", "Your own ABC, in place of pyosys's.")
    yosys: Program | None = setting(None, "", "PROGRAM", "Your own Yosys, likewise.")
    step_seconds: Real = setting(
        300.0, "", "SECONDS", "After this, ABC or Yosys is taken to hang.", gt=0, le=1e6
    )
    proof_seconds: Real = setting(
        60.0, "", "SECONDS", "Time for the proof of equivalence.", gt=0, le=1e6
    )

    @property
    def design_files(self) -> list[Path]:
        return [*map(Path, as_list(self.design))]

    @property
    def design_name(self) -> str:
        """The design as a message names it."""
        return ", ".join(map(str, self.design_files))

    @property
    def commands(self) -> list[str]:
        """The ABC commands of each action."""
        return [RECIPES.get(name, name) for name in self.transformations]

    @model_validator(mode="after")
    def _arguments_agree(self) -> Self:
        if self.design is None:
            raise ValueError("Synthesis needs a circuit: add --game-arg design=FILE.")
        if self.target == "cells" and not self.library:
            raise ValueError("target=cells needs a Liberty file: add --game-arg library=FILE.")
        if self.target == "cells" and self.max_levels:
            raise ValueError("max_levels is for target=fpga. For cells, set clock_period.")
        if self.target == "fpga" and (self.library or self.clock_period):
            raise ValueError("library and clock_period are for cells: add --game-arg target=cells.")
        if len(set(self.transformations)) < len(self.transformations):
            raise ValueError("A transformation is listed twice.")
        return self
