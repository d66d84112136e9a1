"""Reading the user's design and library into ABC's folder, under fixed names.

Yosys takes Verilog to its gates, and writes the modules that go around them.
"""

import re
from contextlib import suppress
from pathlib import Path

from rlcli.errors import UserError
from rlcli.synthesis.programs import Abc, OutOfTimeError, ToolError, run_yosys
from rlcli.synthesis.settings import SynthesisArgs
from rlcli.synthesis.sources import FILE_LIST, Sources, check_characters, copy_input, read_text
from rlcli.synthesis.verilog import GUARD, MODULE, top_module

DESIGN, LIBRARY, REGISTERS, TOP = "design.aig", "library.lib", "registers.v", "top.v"
ELABORATED = "design.il"  # the whole design as Yosys read it, which the proof compares with
READ_BY_ABC = (".aig", ".bench", ".blif", ".pla")
# ABC would put such latches on one clock of its own. The first model is the top.
CLOCKED_BLIF = re.compile(
    r"(?ms)^\.model[ \t]+([\w.$-]+).*^\.latch\s+\S+\s+\S+\s+(?:re|fe|ah|al)\s+(?!NIL\b)"
)

# Without -nodpi, a design could have Yosys call any function of the C library.
VERILOG = {
    **dict.fromkeys((".v", ".vh"), "read_verilog -nodpi"),
    **dict.fromkeys((".sv", ".svh"), "read_verilog -sv -nodpi"),
}
FRONT_ENDS = {**VERILOG, ".blif": "read_blif -sop", ".aag": "read_aiger -clk_name clock"}
GATES = "t:$_AND_ t:$_NOT_ %u"
# The proof pairs registers by their names, so `rename` gives one to each that has none.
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
rename -enumerate -pattern state% t:* {GATES} %d %co w:$* %i
write_rtlil {ELABORATED}
splitnets -ports
tee -q -o ports portlist A:top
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
NEVER_DRIVEN = re.compile(r"(?m)^  connect .*'[01x]*z")
TRI_STATE = "\nmodule \\$_TBUF_ (input A, E, output Y);\n  assign Y = E ? A : 1'bz;\nendmodule\n"


def read_design(args: SynthesisArgs, abc: Abc) -> None:
    """Write the design as DESIGN, with the Verilog around it if Yosys read it."""
    sources, known = Sources(args), sorted({*READ_BY_ABC, *FRONT_ENDS})
    for path in sources.files:
        if (suffix := path.suffix.lower()) not in known:
            endings = ", ".join([*known, FILE_LIST])
            raise UserError(f"Cannot tell the format of {path}.\nEnd its name with {endings}.")
        if suffix not in VERILOG and (sources.files[1:] or sources.defines):
            raise UserError(f"{path} is a whole design.\nOnly Verilog takes more files or defines.")
    if suffix == ".blif" and not args.top and (model := CLOCKED_BLIF.search(read_text(path))):
        args = args.model_copy(update={"top": model[1]})
    if suffix in READ_BY_ABC and not (suffix == ".blif" and args.top):
        copy_input(path, abc.folder / (name := f"input{suffix}"))
    else:
        _elaborate(args, sources, abc.folder, name := "gates.aig")
    try:
        output = abc.run(f"read {name}; strash; write_aiger -s {DESIGN}")
        if "non-driven" in output:  # ABC would go on, with such a net tied to 0
            raise ToolError(output)
    except ToolError as error:
        raise _read_error("ABC", args.design_name, str(error), {name: args.design_name}) from error


def read_library(args: SynthesisArgs, abc: Abc) -> None:
    """Copy the library as LIBRARY, and check that ABC can read it and time its cells."""
    path = Path(str(args.library))
    copy_input(path, abc.folder / LIBRARY)
    text = (abc.folder / LIBRARY).read_text("utf-8")
    if re.search(r"\bpin\s*\(", text) and not re.search(r"\bcell_(rise|fall)\s*\(", text):
        raise UserError(
            f"{path} has no timing tables, so ABC cannot tell a circuit's delay.\n"
            "Give a Liberty file whose cells have cell_rise and cell_fall."
        )
    try:
        if not re.search(r"has [1-9]\d* cells", output := abc.run(f"read_lib {LIBRARY}")):
            raise ToolError(output)
    except ToolError as error:
        raise _read_error("ABC", path, str(error), {LIBRARY: path}) from error


def _elaborate(args: SynthesisArgs, sources: Sources, folder: Path, gates_file: str) -> None:
    """Write the design's combinational logic, and all of it as ELABORATED.

    Verilog gets TOP, and a design with more than gates gets REGISTERS.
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
    _, name, *ports = (folder / "ports").read_text("utf-8").split()
    rtlil = (folder / ELABORATED).read_text("utf-8").split(f"\nmodule \\{name}\n")[1]
    rtlil = rtlil[: rtlil.index("\nend\n")]
    others = int((folder / "others").read_text().split()[0])
    split = SPLIT * bool(others or NEVER_DRIVEN.search(rtlil))
    if split and name == MODULE:
        split = f"\nrename {name} {name}_bits{split}"
    writing = f"read_rtlil flat.il{split}\nsetundef -zero\nwrite_aiger -symbols {gates_file}"
    _yosys(args, folder, writing, real_names)
    registers = (folder / REGISTERS).read_text() if split else ""
    registers += TRI_STATE * ("$_TBUF_" in registers)
    if split:
        (folder / REGISTERS).write_text(f"`define {GUARD}\n{registers}")
    if sources.files[0].suffix.lower() in VERILOG:
        (folder / TOP).write_text(top_module(name, rtlil, ports[2::3], registers), "utf-8")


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
    try:
        run_yosys(args.yosys, folder, script, args.step_seconds)
    except OutOfTimeError as error:
        raise UserError(
            f"Yosys did not read {args.design_name} in {args.step_seconds:g} seconds.\n"
            "Raise --game-arg step_seconds."
        ) from error
    except ToolError as error:
        output = str(error)
        if "include file" in output:
            output += "\nName its folder with --game-arg includes=FOLDER."
        refusal = _read_error("Yosys", args.design_name, output, real_names)
        if place := re.search(r"(?m)^(.+):\d+: ERROR", str(refusal)):
            with suppress(OSError):  # an included file has not been checked yet
                check_characters(Path(place[1]), Path(place[1]).read_bytes())
        raise refusal from error


def _read_error(tool: str, what: object, output: str, real_names: dict[str, object]) -> UserError:
    """Return a tool's complaint, with the user's names in place of those of our copies."""
    for copy, real in real_names.items():
        output = output.replace(copy, str(real))
    if "Assertion" in output:  # of its C code, which tells the user nothing
        output = "It stopped at one of its own checks, so the file is probably incomplete."
    return UserError(f"{tool} cannot read {what}:\n{output}")
