"""Reading the user's design and library into ABC's folder, under fixed names."""

import re
from pathlib import Path

from rlcli.errors import UserError
from rlcli.synthesis import elaboration
from rlcli.synthesis.programs import Abc, AbcError
from rlcli.synthesis.settings import SynthesisArgs
from rlcli.synthesis.sources import FILE_LIST, Sources, copy_input, read_error, read_text

DESIGN, LIBRARY = "design.aig", "library.lib"
READ_BY_ABC = (".aig", ".bench", ".blif", ".pla")
# ABC would put such latches on one clock of its own. The first model is the top.
CLOCKED_BLIF = re.compile(
    r"(?ms)^\.model[ \t]+([\w.$-]+).*^\.latch\s+\S+\s+\S+\s+(?:re|fe|ah|al)\s+(?!NIL\b)"
)


def read_design(args: SynthesisArgs, abc: Abc) -> None:
    """Write the design as DESIGN, with the Verilog around it if Yosys read it."""
    sources, known = Sources.of(args), sorted({*READ_BY_ABC, *elaboration.FRONT_ENDS})
    for path in sources.files:
        if (suffix := path.suffix.lower()) not in known:
            endings = ", ".join([*known, FILE_LIST])
            raise UserError(f"Cannot tell the format of {path}.\nEnd its name with {endings}.")
        if suffix not in elaboration.VERILOG and (sources.files[1:] or sources.defines):
            raise UserError(f"{path} is a whole design.\nOnly Verilog takes more files or defines.")
    if suffix == ".blif" and not args.top and (model := CLOCKED_BLIF.search(read_text(path))):
        args = args.model_copy(update={"top": model[1]})
    if suffix in READ_BY_ABC and not (suffix == ".blif" and args.top):
        copy_input(path, abc.folder / (name := f"input{suffix}"))
    else:
        name = elaboration.elaborate(args, sources, abc.folder)
    try:
        output = abc.run(f"read {name}; strash; write_aiger -s {DESIGN}", args.step_seconds)
        if "non-driven" in output:  # ABC would go on, with such a net tied to 0
            raise AbcError(output)
    except AbcError as error:
        raise read_error("ABC", args.design_name, str(error), {name: args.design_name}) from error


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
        output = abc.run(f"read_lib {LIBRARY}", args.step_seconds)
    except AbcError as error:
        raise read_error("ABC", path, str(error), {LIBRARY: path}) from error
    if not re.search(r"has [1-9]\d* cells", output):
        raise read_error("ABC", path, output, {LIBRARY: path})
