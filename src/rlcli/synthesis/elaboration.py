"""Yosys's part: from a design's sources to its gates, and to the Verilog that goes around them."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from rlcli.errors import UserError, file_access
from rlcli.synthesis.programs import yosys_command
from rlcli.synthesis.settings import SynthesisArgs
from rlcli.synthesis.sources import Sources, copy_input, read_error
from rlcli.synthesis.top_module import GUARD, MODULE, top_module

REGISTERS, TOP, GATES_FILE = "registers.v", "top.v", "gates.aig"
# Without -nodpi, a design could have Yosys call any function of the C library.
VERILOG = {
    **dict.fromkeys((".v", ".vh"), "read_verilog -nodpi"),
    **dict.fromkeys((".sv", ".svh"), "read_verilog -sv -nodpi"),
}
FRONT_ENDS = {**VERILOG, ".blif": "read_blif -sop", ".aag": "read_aiger -clk_name clock"}
GATES = "t:$_AND_ t:$_NOT_ %u"
ELABORATE = f"""
tee -q -o roots select -list-mod * */t:* %M %d
hierarchy -check {{top}}
setattr -mod -unset keep_hierarchy
setattr -unset keep_hierarchy
proc
tribuf
synth -flatten -noabc -nofsm
dffunmap
aigmap
opt_clean -purge
check -assert
tee -q -o ports portlist A:top
splitnets -ports
tee -q -o others select -count t:* {GATES} %d i:* o:* %i %u
write_rtlil flat.il
"""
# An AIG knows no clock, reset or third state, so all that is no gate stays outside it, as it was.
SPLIT = f"""
submod -name {MODULE} {GATES}
opt_clean
select {MODULE} %n
write_verilog -noattr -selected {REGISTERS}
select -clear
hierarchy -top {MODULE}
"""
TRI_STATE = "\nmodule \\$_TBUF_ (input A, E, output Y);\n  assign Y = E ? A : 1'bz;\nendmodule\n"


def elaborate(args: SynthesisArgs, sources: Sources, folder: Path) -> str:
    """Write the design's combinational logic, and return that file's name.

    Verilog also gets TOP, and any design with more than gates in it gets REGISTERS.
    """
    reading, real_names = _copied(sources, folder)
    top = f"-top {args.top}" if args.top else "-auto-top"
    _yosys(args, folder, reading + ELABORATE.format(top=top), real_names)
    roots = re.findall(r"(?m)^\S+$", (folder / "roots").read_text())
    if not (args.top or len(roots) == 1):
        found = f"has several top modules: {', '.join(roots)}" if roots else "holds no module"
        raise UserError(
            f"{args.design_name} {found}.\nName the one to optimise with --game-arg top=MODULE."
        )
    split = SPLIT * (int((folder / "others").read_text().split()[0]) > 0)
    writing = f"read_rtlil flat.il{split}\nsetundef -zero\nwrite_aiger -symbols {GATES_FILE}"
    _yosys(args, folder, writing, real_names)
    registers = (folder / REGISTERS).read_text() if split else ""
    registers += TRI_STATE * ("$_TBUF_" in registers)
    if split:
        (folder / REGISTERS).write_text(f"`define {GUARD}\n{registers}")
    if sources.files[0].suffix.lower() in VERILOG:
        (folder / TOP).write_text(top_module((folder / "ports").read_text(), registers))
    return GATES_FILE


def _copied(sources: Sources, folder: Path) -> tuple[str, dict[str, object]]:
    """Copy the sources. Return the commands that read them, and the real name of each copy."""
    real_names, search = dict[str, object](), ""
    places = dict.fromkeys([*sources.includes, *(path.parent for path in sources.files)])
    for number, place in enumerate(places):
        (folder / f"include{number}").symlink_to(place)
        real_names[f"include{number}/"], search = f"{place}/", f"{search} -Iinclude{number}"
    defines = (f"`define {each.replace('=', ' ', 1)}\n" for each in sources.defines)
    (folder / "defines.v").write_text("".join(defines), "utf-8")
    commands = [f"{VERILOG['.v']} defines.v"]
    for number, path in enumerate(sources.files):
        # $readmemh looks in the folder of the file that is read.
        (near := folder / f"near{number}").mkdir()
        with suppress(OSError):
            for sibling in path.parent.iterdir():
                (near / sibling.name).symlink_to(sibling)
        name = f"{near.name}/{folder.name}{(suffix := path.suffix.lower())}"
        copy_input(path, folder / name)
        real_names |= {name: path, f"{near.name}/": f"{path.parent}/"}
        commands.append(f"{FRONT_ENDS[suffix]}{search * (suffix in VERILOG)} {name}")
    return "\n".join(commands), real_names


def _yosys(args: SynthesisArgs, folder: Path, script: str, real_names: dict[str, object]) -> None:
    command = yosys_command(args.yosys)
    (folder / "script.ys").write_text(script)
    try:
        with file_access(f"run {command[0]}"):
            done = subprocess.run(
                [*command, "-s", "script.ys"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=args.step_seconds,
            )
    except subprocess.TimeoutExpired as error:
        raise UserError(
            f"Yosys did not read {args.design_name} in {args.step_seconds:g} seconds.\n"
            "Raise --game-arg step_seconds."
        ) from error
    if done.returncode:
        lines = re.findall(r".*(?:ERROR|Warning):.*", done.stdout)[-5:]
        output = "\n".join(lines) or done.stdout[-500:]
        if "include file" in output:
            output += "\nName its folder with --game-arg includes=FOLDER."
        raise read_error("Yosys", args.design_name, output, real_names)
