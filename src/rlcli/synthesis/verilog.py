"""The Verilog that a run hands back: ABC's netlist, inside a module with the design's interface."""

import re
from collections.abc import Iterator

MODULE = "optimised"  # ABC names a module after the file that it read
RENAMED = f"{MODULE}_gates"  # the netlist's name, if the design's own module has the other
INSTANCE = f"{MODULE}_logic"
GUARD = "RLCLI_SPLIT_TOP"  # registers.v defines it: read first, its own top module then stands
RESERVED = """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
    before begin bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle
    checker class clocking cmos config const constraint context continue cover covergroup
    coverpoint cross deassign default defparam design disable dist do edge else end endcase
    endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface
    endmodule endpackage endprimitive endprogram endproperty endsequence endspecify endtable endtask
    enum event eventually expect export extends extern final first_match for force foreach forever
    fork forkjoin function generate genvar global highz0 highz1 if iff ifnone ignore_bins
    illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library local
    localparam logic longint macromodule matches medium modport module nand negedge nettype new
    nexttime nmos nor noshowcancelled not notif0 notif1 null or output package packed parameter pmos
    posedge primitive priority program property protected pull0 pull1 pulldown pullup
    pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence rcmos real realtime
    ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0 rtranif1 s_always
    s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal showcancelled
    signed small soft solve specify specparam static string strong strong0 strong1 struct super
    supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout time
    timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef union
    unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait
    wait_order wand weak weak0 weak1 while wildcard wire with within wor xnor xor
"""
KEYWORDS = frozenset(RESERVED.split())

# In ABC's Verilog, a name is a word that punctuation or an instance follows.
NAME = re.compile(r"\\\S+|\b(\w+)(?=\s*[,;)=&|^<?:]| +g\d+\()")
CONSTANT_CELL = re.compile(r"_const([01])_ +g\d+\(\.z\((.*)\)\);")  # if the library has none
# In Yosys's RTLIL:
PORT = re.compile(
    r"(?m)^  wire (?:width (\d+) )?(upto )?(?:offset (-?\d+) )?"
    r"(input|output|inout) (\d+) (signed )?\\(\S+)$"
)
PARAMETER = re.compile(r"(?m)^  parameter \\(\S+) (.+)$")


def netlist(abc_verilog: str) -> str:
    """Return ABC's Verilog as other tools can read it: it escapes no keyword, and invents cells."""
    text = CONSTANT_CELL.sub(r"assign \2 = 1'b\1;", abc_verilog)
    return NAME.sub(lambda name: f"\\{name[1]} " if name[1] in KEYWORDS else name[0], text)


def top_module(name: str, rtlil: str, bit_names: list[str], registers: str) -> str:
    """Return a module with the name, ports and parameters of the design, which `rtlil` holds.

    It wraps the module of `registers`, or else the netlist, whose ports are `bit_names`, in order.
    """
    inner = gates = RENAMED if name == MODULE else MODULE
    if registers:
        inner = f"{name}_bits"
        registers = re.sub(r"(?m)^module \S+? ?\(", lambda _: _header(inner), registers, count=1)
        registers = registers.replace(f"\n  {MODULE} {MODULE} (", f"\n  {gates} {MODULE} (")
    declarations, connections, bits = [], [], iter(bit_names)
    ports = sorted(PORT.findall(rtlil), key=lambda port: int(port[4]))
    for width, ascends, offset, direction, _, signed, port in ports:
        indices = [int(offset or 0) + bit for bit in range(int(width or 1))]
        if ascends:  # the netlist begins at the least significant bit
            indices.reverse()
        own, port_bits = _identifier(port), [next(bits) for _ in indices]
        is_vector = port_bits != [port]
        limits = f"[{indices[-1]}:{indices[0]}] " * is_vector
        declarations.append(f"{direction} wire {signed}{limits}{own}")
        for bit, index in zip(port_bits, indices, strict=True):
            connections.append(f".{_identifier(bit)}({own}{f'[{index}]' * is_vector})")
    return (
        f"\n`ifndef {GUARD}\n{registers}\n"
        f"{_header(name)}\n  " + ",\n  ".join(declarations) + "\n);\n"
        f"{''.join(_fixed_parameters(rtlil))}"
        f"  {_identifier(inner)} {INSTANCE} (\n    " + ",\n    ".join(connections) + "\n  );\n"
        "endmodule\n`endif\n"
    )


def _fixed_parameters(rtlil: str) -> Iterator[str]:
    """Declare each parameter. Any value but its default asks for a module that does not exist."""
    for name, value in PARAMETER.findall(rtlil):
        own, default = _identifier(name), re.sub(r"^(\d+'s?)", r"\1b", value)
        refusal = _identifier(f"{name}_must_keep_its_default")
        yield (
            f"  parameter {own} = {default};\n"
            f"  generate if ({own} !== {default}) {refusal} {refusal} (); endgenerate\n"
        )


def _header(name: str) -> str:
    return f"module {_identifier(name)}("


def _identifier(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII) and name not in KEYWORDS
    return name if is_plain else f"\\{name} "
