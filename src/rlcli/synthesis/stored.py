"""Which game arguments may be taken from a stored run, which may be a stranger's."""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcli.errors import UserError
from rlcli.plugins.trust import UntrustedRun
from rlcli.settings.fields import as_flag_value
from rlcli.synthesis.settings import SynthesisArgs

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


def check_args(args: Mapping[str, Any], received: UntrustedRun) -> None:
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
