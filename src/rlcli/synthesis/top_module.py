"""A module with the design's own name and buses, around the netlist whose ports are single bits."""

import re

MODULE = "optimised"  # ABC names a module after the file that it read
GUARD = "RLCLI_SPLIT_TOP"  # registers.v defines it: read first, its own top module then stands
PORT = re.compile(r"(?m)^(input|output|inout) \[(-?\d+):(-?\d+)\] (\S+)$")


def top_module(port_list: str, registers: str) -> str:
    """Return its Verilog, from Yosys's `portlist` and the design's `registers`, if it has any."""
    name, inner = port_list.split()[1], MODULE
    if name == MODULE:
        return ""
    if registers:
        inner = f"{name}_bits"
        header = re.compile(rf"(?m)^module \\?{re.escape(name)} ?\(")
        registers = header.sub(lambda _: f"module {_identifier(inner)}(", registers, count=1)
    ports, connections = [], []
    for direction, left, right, port in PORT.findall(port_list):
        first, last = sorted((int(left), int(right)))
        ports.append(f"{direction} {f'[{left}:{right}] ' * (first < last)}{_identifier(port)}")
        for index in [f"[{bit}]" for bit in range(first, last + 1)] if first < last else [""]:
            connections.append(f".{_identifier(port + index)}({_identifier(port)}{index})")
    return (
        f"\n`ifndef {GUARD}\n{registers}\n"
        f"module {_identifier(name)}(\n  " + ",\n  ".join(ports) + "\n);\n"
        f"  {_identifier(inner)} {MODULE}_logic (\n    " + ",\n    ".join(connections) + "\n  );\n"
        "endmodule\n`endif\n"
    )


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII) else f"\\{name} "
