"""Reading the user's design and library.

They are copied into a folder of ours under fixed names, so no name of the user's is ever part of a
command. Error messages get the real names back.
"""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from rlcli.errors import UserError, file_access
from rlcli.synthesis.programs import Abc, AbcError, yosys_command
from rlcli.synthesis.settings import SynthesisArgs

DESIGN, LIBRARY, REGISTERS = "design.aig", "library.lib", "registers.v"
MODULE = "optimised"  # ABC names a module after the file that it read
LARGEST_FILE = 500_000_000
# Without -nodpi, a design could have Yosys call any function of the C library.
FRONT_ENDS = {
    ".v": "read_verilog -nodpi -Ibeside",
    ".sv": "read_verilog -sv -nodpi -Ibeside",
    ".blif": "read_blif -sop",
    ".aag": "read_aiger -clk_name clock",
    ".aig": None,
}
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


def read_design(args: SynthesisArgs, abc: Abc) -> None:
    """Write the design to ABC's folder as DESIGN, with REGISTERS if Yosys found any."""
    path = Path(str(args.design))
    if (suffix := path.suffix.lower()) not in FRONT_ENDS:
        raise UserError(
            f"Cannot tell the format of {path}.\nEnd its name with {', '.join(FRONT_ENDS)}."
        )
    name = _copy(path, abc.folder / f"input{suffix}")
    if FRONT_ENDS[suffix] and (suffix != ".blif" or args.top):
        _elaborate(args, path, abc.folder / name)
        name = "gates.aig"
    try:
        output = abc.run(f"read {name}; strash; write_aiger -s {DESIGN}", args.step_seconds)
        if "non-driven" in output:  # ABC would go on, with such a net tied to 0
            raise AbcError(output)
    except AbcError as error:
        raise _read_error("ABC", path, name, str(error)) from error


def read_library(args: SynthesisArgs, abc: Abc) -> None:
    """Copy the library to ABC's folder as LIBRARY, and check that ABC can read it."""
    path = Path(str(args.library))
    _copy(path, abc.folder / LIBRARY)
    try:
        output = abc.run(f"read_lib {LIBRARY}", args.step_seconds)
    except AbcError as error:
        raise _read_error("ABC", path, LIBRARY, str(error)) from error
    if not re.search(r"has [1-9]\d* cells", output):
        raise _read_error("ABC", path, LIBRARY, output)


def _copy(path: Path, copy: Path) -> str:
    with file_access(f"read {path}"):
        if path.stat().st_size > LARGEST_FILE or not path.is_file():
            raise UserError(f"{path} is not a file of at most {LARGEST_FILE / 1e6:.0f} MB.")
        if copy.suffix == ".aig":
            shutil.copyfile(path, copy)
        else:
            copy.write_text(path.read_text("utf-8-sig", errors="replace").rstrip() + "\n", "utf-8")
    return copy.name


def _elaborate(args: SynthesisArgs, path: Path, copy: Path) -> None:
    """Run Yosys on the design's copy, and write its combinational logic to `gates.aig`."""
    folder, command = copy.parent, yosys_command(args.yosys)

    def yosys(script: str) -> None:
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
                f"Yosys did not read {path} in {args.step_seconds:g} seconds.\n"
                "Raise --game-arg step_seconds."
            ) from error
        if done.returncode:
            lines = re.findall(r".*(?:ERROR|Warning):.*", done.stdout)[-5:]
            output = "\n".join(lines) or done.stdout[-500:]
            raise _read_error("Yosys", path, name, output.replace("beside/", f"{path.parent}/"))

    # `include looks in "beside", and $readmemh in the folder of the file that is read.
    (folder / "beside").symlink_to(path.parent)
    (folder / "near").mkdir()
    with suppress(OSError):
        for sibling in path.parent.iterdir():
            (folder / "near" / sibling.name).symlink_to(sibling)
    name = f"near/{folder.name}{copy.suffix}"
    copy.rename(folder / name)
    top = f"-top {args.top}" if args.top else "-auto-top"
    yosys(f"{FRONT_ENDS[copy.suffix]} {name}{ELABORATE.format(top=top)}")
    roots = re.findall(r"(?m)^\S+$", (folder / "roots").read_text())
    if not (args.top or len(roots) == 1):
        found = f"has several top modules: {', '.join(roots)}" if roots else "holds no module"
        raise UserError(f"{path} {found}.\nName the one to optimise with --game-arg top=MODULE.")
    split = SPLIT * (int((folder / "others").read_text().split()[0]) > 0)
    yosys(f"read_rtlil flat.il{split}\nsetundef -zero\nwrite_aiger -symbols gates.aig")
    if split and "$_TBUF_" in (text := (folder / REGISTERS).read_text()):
        (folder / REGISTERS).write_text(text + TRI_STATE)


def _read_error(tool: str, path: Path, copy: str, output: str) -> UserError:
    return UserError(f"{tool} cannot read {path}:\n{output.replace(copy, str(path))}")
