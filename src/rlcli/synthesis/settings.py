"""The game arguments of Synthesis, and which may be taken from a run that is a stranger's.

A stored run has the default of any argument that it does not name. So the defaults never change,
and presets.toml has the values that a new run trains with.
"""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from rlcli.errors import UserError
from rlcli.plugins.trust import UntrustedRun
from rlcli.settings.fields import Fraction, Model, PathText, Positive, Real, as_flag_value, setting
from rlcli.settings.layers import as_list

# Named ABC scripts. Each takes an AIG and leaves one.
RECIPES = {
    "resyn2": "balance; rewrite; refactor; balance; rewrite; rewrite -z; balance; refactor -z; "
    "rewrite -z; balance",
    "resub-wide": "resub -K 10 -N 2",
    "resub-deep": "resub -K 8 -N 2 -z -l",
    "remap": "if -K 6; mfs2 -C 50; strash",
    "remap-area": "if -K 4 -a; mfs2 -a -C 50; strash",
    "remap-choices": "dch; if -K 4; strash",
    "xor-balance": "&get -n; &b; &put",
    "syn3": "&get -n; &syn3; &put",
    "sop-balance": "if -g; strash",
    "syn2": "&get -n; &syn2; &put",
    "syn4": "&get -n; &syn4; &put",
    "remap-synch2": "&get -n; &synch2; &if -K 6; &put; mfs2 -a -C 50; strash",
    "remap-dch": "dch; if -K 6 -a; mfs2 -a -C 50; strash",
    "factor": "if -K 6 -a; sop; fx; strash",
}
CLASSIC = ("rewrite", "rewrite -z", "refactor", "refactor -z", "resub", "resub -z", "balance")
USUAL = (
    *(*CLASSIC, "dc2", "ifraig", "resub-wide", "resub-deep", "remap", "remap-area"),
    *("remap-choices", "xor-balance", "syn3", "sop-balance"),
)
BUILT_IN = {*USUAL, *RECIPES.values()}

DEFINE = r"[A-Za-z_][A-Za-z0-9_$]*(=[^\r\n]*)?"
AFTER_A_FILE = re.compile(r"(?i)(?:(?<=\.[vf])|(?<=\.sv|\.vh)|(?<=\.svh)), *")

VERSION = r"([-_]?\d[\d.]*)?"
PROGRAMS = {
    "abc": ("an ABC", rf"(yosys-|berkeley-)?abc{VERSION}"),
    "yosys": ("a Yosys", rf"yosys{VERSION}"),
}
# ABC has many commands that start programs or run scripts, such as `source` and `starter`, and
# gains more. So these are the ones that are allowed: they only change the circuit in memory.
COMMANDS = """
    aig amap b balance bdd bidec cleanup clp collapse csweep dc2 dch dchoice dfraig drf drw drwsat
    dsd eliminate extract fraig fraig_sweep fx fxch if ifraig iresyn irw irws istrash logic lutmin
    lutpack map mfs mfs2 mfs3 multi muxes print_stats refactor renode resub rewrite sop speedup st
    strash sweep topo unmap zeropo
    &b &blut &dc2 &dch &deepsyn &dsd &dsdb &flow &flow2 &flow3 &fraig &fx &get &if &jf &kf &lf &mf
    &mfs &nf &ps &put &reshape &resub &sopb &st &sweep &syn2 &syn3 &syn4 &synch2 &transduction
    &ttopt &unmap
"""
OPTION = re.compile(r"-[A-Za-z]*\d*|-?[\d.]+")  # a switch or a number, and so no file or script


def _commands(text: str) -> str:
    """Refuse slashes, quotes and `!`. `check_stored` holds a stored run's commands to more."""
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


def check_stored(args: Mapping[str, Any], received: UntrustedRun) -> None:
    """Raise `UserError` if a stored program or transformation could execute something."""
    keys = args.keys() & {*PROGRAMS, "transformations"}
    options = SynthesisArgs.parse({"design": "any"} | {k: args[k] for k in keys}, "game argument")
    for key in sorted(keys):
        try:
            if key not in PROGRAMS:
                _check_commands(";".join(options.commands))
            elif program := getattr(options, key):
                _check_program(program, *PROGRAMS[key], received)
        except UserError as error:
            value = f"{key}={as_flag_value(getattr(options, key))}"
            raise UserError(
                f"Cannot use the run's game argument {key}. {error}\n"
                f"If you trust it, name it yourself: --game-arg {shlex.quote(value)}, "
                "or game_args= in Python."
            ) from error


def _check_program(program: str, kind: str, pattern: str, received: UntrustedRun) -> None:
    if not re.fullmatch(pattern, Path(program).name, re.ASCII):
        raise UserError(f"{program} is not {kind} by name, and rlcli runs no other program.")
    if found := shutil.which(program):  # a bare name too may lead into the run, by the PATH
        received.check(Path(found))


def _check_commands(script: str) -> None:
    for name, *options in filter(None, map(str.split, script.split(";"))):
        if name not in COMMANDS.split() or not all(map(OPTION.fullmatch, options)):
            command = " ".join([name, *options])
            raise UserError(f"rlcli does not know that {command!r} only changes the circuit.")
