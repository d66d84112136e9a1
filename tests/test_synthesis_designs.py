"""Reading designs and libraries, with the real ABC and Yosys."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from rlcli import UserError
from rlcli.synthesis.programs import yosys_command
from rlcli.synthesis.proof import Prover
from rlcli.synthesis.settings import RECIPES, USUAL
from synthesis import ALU, CELLS, CIRCUITS, LIBRARY, TOGGLE, abcs, finish, game

pytestmark = pytest.mark.slow


def test_registers_keep_their_clock_and_reset(tmp_path):
    assert finish(game(CIRCUITS / "counter.v"), tmp_path, range(7))["equivalent"]
    assert "always @(posedge clk, negedge reset_n)" in (tmp_path / "best/registers.v").read_text()
    (tmp_path / "counter.v").write_bytes((CIRCUITS / "counter.v").read_bytes())
    (tmp_path / "check.ys").write_text(
        "read_verilog counter.v; synth -flatten -noabc -top counter; splitnets -ports\n"
        "rename counter gold; design -stash gold\n"
        "read_verilog best/registers.v best/mapped.v; synth -flatten -noabc -top counter\n"
        "design -copy-from gold gold; async2sync\n"
        "miter -equiv -flatten -make_assert gold counter miter\n"
        "sat -verify -prove-asserts -set-init-zero -seq 6 miter\n"
    )
    command = [*yosys_command(None), "-s", "check.ys"]
    assert "SUCCESS" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_latches_of_a_netlist_stay_in_it(tmp_path):
    toggle = game(TOGGLE)
    with closing(toggle.search.pool) as pool:
        for name in USUAL:
            circuit = pool.transform(pool.initial, RECIPES.get(name, name))
            assert Prover(pool).prove([circuit.file])[0] == "proved", name
    assert finish(toggle, tmp_path, range(len(USUAL)))["equivalent"]
    assert re.search(r"\.latch +\S+ +state +1", (tmp_path / "best/mapped.blif").read_text())


def test_of_several_top_modules_one_must_be_named(tmp_path):
    both = tmp_path / "both.v"
    both.write_text(ALU.read_text() + (CIRCUITS / "counter.v").read_text())
    with pytest.raises(UserError, match=r"several top modules: (alu, counter|counter, alu)"):
        game(both).make_env()
    with pytest.raises(UserError, match="Module `nope' not found"):
        game(both, top="nope").make_env()
    assert game(both, top="add").search.pool.initial.area < game().search.pool.initial.area


@pytest.mark.parametrize("design", ["alu.v", "toggle.blif"])
def test_names_and_line_ends_change_nothing(design, tmp_path):
    folder = tmp_path / "a b; write_blif 'x' \"é\" #$(y)"
    folder.mkdir()
    copies = [folder / f"-{folder.name}{Path(name).suffix.upper()}" for name in (design, LIBRARY)]
    for copy, source in zip(copies, (CIRCUITS / design, LIBRARY), strict=True):
        copy.write_text(source.read_text().strip(), "utf-8-sig", newline="\r\n")
    odd, plain = (
        game(copies[0], target="cells", library=copies[1]),
        game(CIRCUITS / design, **CELLS),
    )
    assert odd.search.pool.initial == plain.search.pool.initial
    assert sorted(folder.iterdir()) == sorted(copies)


@pytest.mark.parametrize(
    ("ports", "body", "file", "expected"),
    [
        (
            "input c, a, output x, y",
            "reg q; always @(posedge c) q <= a; assign x = q & a, y = x;",
            "registers.v",
            r"(?s)\.\w+\((x|y)\).*assign (?!\1)[xy] = \1;",
        ),
        (
            "input e, a, b, output y",
            "assign y = e ? a ^ b : 1'bz;",
            "registers.v",
            r"(?s)\.E\(e\),\s+\.Y\(y\).*E \? A : 1'bz",
        ),
        (
            "input e, a, inout p, output y",
            "assign p = e ? a : 1'bz, y = p & a;",
            "registers.v",
            r"\.A\(a\),\s+\.E\(e\),\s+\.Y\(p\)",
        ),
        (
            "input [0:1] a, input [2:1] b, output y",
            "assign y = a[0] & b[1];",
            "mapped.v",
            r"y = (?=.*a\[0\])(?=.*b\[1\])\S+ +& [^~]*;",
        ),
        (
            "input [1:0] a, output y",
            'reg m[0:3]; initial $readmemh("m.hex", m); assign y = m[a];',
            "mapped.v",
            r"y = \\a\S+ +& \\a\S+ ;",
        ),
        ("input a, b, output y", "(* keep_hierarchy *) both u(a, b, y);", "mapped.v", "y = a & b"),
    ],
    ids=["two names", "tri-state", "inout", "ranges", "memory file", "kept hierarchy"],
)
def test_verilog_keeps_its_meaning(ports, body, file, expected, tmp_path):
    both = "module both(input a, b, output y); assign y = a & b; endmodule"
    (tmp_path / "x.v").write_text(f"module x({ports}); {body} endmodule\n{both}")
    (tmp_path / "m.hex").write_text("0\n0\n0\n1\n")
    assert finish(game(tmp_path / "x.v", top="x"), tmp_path)["equivalent"]
    assert re.search(expected, (tmp_path / "best" / file).read_text())


CORE = {
    "rtl/core.sv": """`include "sizes.svh"
        module core(input clk, input [`W:1] a, input [0:`W-1] b, output [`W-1:0] q, output odd);
          wire [`W-1:0] sum;
          adder add(a, b, sum);
        `ifdef CLOCKED
          hold keep(clk, sum, q);
        `else
          assign q = sum;
        `endif
          assign odd = ^a;
        endmodule""",
    "rtl/add, 2.v": """module adder(input [`W-1:0] a, b, output [`W-1:0] y);
        assign y = a + b; endmodule""",
    "lib/hold.v": """module hold(input c, input [3:0] d, output reg [3:0] q);
        always @(posedge c) q <= d; endmodule""",
    "inc/sizes.svh": "`define W (`HALF * 2)",
    "lib/lib.f": "-v hold.v",
    "core.f": """// a core
        +incdir+inc +define+HALF=2+CLOCKED
        rtl/core.sv 'rtl/add, 2.v' # both
        -f lib/lib.f""",
}


@pytest.mark.parametrize("as_list", [True, False])
def test_mapped_verilog_replaces_a_design_of_several_files(tmp_path, monkeypatch, as_list):
    monkeypatch.chdir(tmp_path)
    for name, text in CORE.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, "utf-8-sig" if name.endswith(".f") else "utf-8", newline="\r\n")
    given = game("rtl/core.sv,rtl/add, 2.v", includes="inc", defines="HALF=2")
    assert finish(game("core.f") if as_list else given, tmp_path, range(3))["equivalent"]
    Path("check.ys").write_text(
        f"read_verilog -sv -Iinc -DHALF=2 {'-DCLOCKED' * as_list} rtl/core.sv rtl/add*.v lib/*.v\n"
        "synth -flatten -noabc -top core; rename core gold; design -stash gold\n"
        "read_verilog best/mapped.v; synth -flatten -noabc -top core; design -copy-from gold gold\n"
        "miter -equiv -flatten -make_assert gold core miter\n"
        "sat -verify -prove-asserts -set-init-zero -seq 3 miter\n"
    )
    assert "SUCCESS" in subprocess.check_output([*yosys_command(None), "-s", "check.ys"], text=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.bench", "# c\nINPUT(1)\nINPUT(2)\nINPUT(3)\nOUTPUT(5)\n4 = NAND(1, 2)\n5 = NOR(4, 3)"),
        ("x.bench", "input(1)\nInput (2)\ninput(3)\noutput(5)\n4 = nand(1, 2)\n5=Nor(4, 3) # \xa0"),
        ("x.pla", ".i 3\n.o 1\n.p 1\n110 1\n.e"),
    ],
)
def test_bench_and_pla_files_are_designs(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert finish(game(tmp_path / name), tmp_path)["equivalent"]
    assert re.search(
        r"\.names (3 2 1 5|x2 x1 x0 z0)\n011 1\n", (tmp_path / "best/mapped.blif").read_text()
    )


def test_the_names_in_a_bench_file_keep_their_case(tmp_path):
    (tmp_path / "x.bench").write_text(
        "input(input)\noutput(not)\nq = dff(not)\nnot = xor(input, q)"
    )
    assert finish(game(tmp_path / "x.bench"), tmp_path)["equivalent"]
    assert ".inputs input\n.outputs not\n" in (tmp_path / "best/mapped.blif").read_text()


@pytest.mark.parametrize("file", [ALU, TOGGLE, LIBRARY, "included"], ids=lambda f: Path(f).name)
@pytest.mark.parametrize("form", ["utf-16", "utf-16-le", "no-break spaces"])
def test_characters_that_an_editor_hides_are_named(file, form, tmp_path):
    source = ALU if file == "included" else file
    first, second, rest = source.read_text().split("\n", 2)
    design = path = tmp_path / source.name
    if form.startswith("utf"):
        path.write_text(source.read_text(), form)
    else:
        path.write_text("\n".join([first, second.replace(" ", "\xa0"), rest]), "utf-8")
    if file == "included":
        (design := tmp_path / "top.v").write_text('`include "alu.v"')
    bad = game(TOGGLE, **CELLS | {"library": path}) if file == LIBRARY else game(design)
    cause = "is in UTF-16" if form.startswith("utf") else r"has a no-break space .* in line 2\."
    with pytest.raises(UserError, match=f"{re.escape(str(path))} {cause}"):
        bad.make_env()


def test_an_include_is_found_beside_the_design(tmp_path):
    (tmp_path / "w.vh").write_text("`define W 3\n")
    (tmp_path / "x.v").write_text(
        '`include "w.vh"\nmodule x(input [`W:0] a, output y); assign y = &a; endmodule // a\xa0b'
    )
    assert game(tmp_path / "x.v").search.pool.initial.gates == 3


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("x.v", "module x(input a, output y);\nassign y = ;\nendmodule", r"x\.v:2: ERROR: syntax"),
        ("x.v", "// nothing", "holds no module"),
        ("x.blif", "", "is empty"),
        ("x.blif", "# nothing", "ABC cannot read"),
        ("x.lib", " \n", "is empty"),
        ("x.lib", "library(x) { cell(n) { area: 1; pin(Y) { direction: output; } } }", "no timing"),
        ("x.f", "-y library", "the option -y"),
        ("x.f", "-f x.f", "includes itself"),
        ("x.f", "// nothing", "lists no file"),
        ("x.sv", '`include "far.svh"', "--game-arg includes="),
        ("x.v", "module x(input a, output y); assign y = a; endmodule", "no logic"),
        ("x.v", "module x(input a, output y); gone g(a, y); endmodule", "gone"),
        ("x.blif", ".model x\n.inputs a\n.outputs y\n.names a y\n11 1\n.end", "Line 5"),
        ("x.blif", ".model x\n.inputs a\n.outputs y\n.names a tyop y\n11 1\n.end", "tyop"),
        ("x.aig", "not a circuit", "ABC cannot read"),
        ("x.aig", "aig 9 2 0 1 7\n6\n", "ABC cannot read"),
        ("x.vhd", "", "End its name with"),
        ("x.v", None, "No such file"),
        ("x.lib", "library (x) {\ncell (a) {\narea 1;\n}\n}", "Line +3"),
        ("x.lib", "library (x) {\ncell (a\n", "probably incomplete"),
        ("x.lib", "library (x) {\n}\n", "ABC cannot"),
        ("x.lib", None, "No such file"),
    ],
)
def test_a_bad_file_gets_the_tools_complaint(name, text, complaint, tmp_path):
    path = tmp_path / name
    if text is not None:
        path.write_text(text)
    is_library = name.endswith(".lib")
    bad = game(TOGGLE, **CELLS | {"library": path}) if is_library else game(path)
    with pytest.raises(UserError, match=complaint) as caught:
        bad.make_env()
    assert str(path) in str(caught.value) and "Assertion" not in str(caught.value)
    assert not abcs()


def test_a_design_cannot_call_the_c_library(tmp_path):
    (tmp_path / "x.sv").write_text(
        'module x(input [3:0] a, output y); import "DPI-C" function integer abs(integer);\n'
        "localparam k = abs(-3); assign y = a == k; endmodule"
    )
    with pytest.raises(UserError, match="Found DPI function"):
        game(tmp_path / "x.sv").make_env()
