"""`mapped.v` can replace the design, the proof notices when it cannot, and LUTs are real ones."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import rlcli
from rlcli.cli.app import app
from rlcli.synthesis.programs import abc_program, run_yosys
from synthesis import CELLS, CIRCUITS, LIBRARY, TOGGLE, finish, game, result_of

pytestmark = pytest.mark.slow
ACCUMULATOR = CIRCUITS / "accumulator.v"
PORTS = r"""
module \odd-ports (
    input [0:0] one, input [3:3] third, input signed [0:3] up, input [7:4] high,
    input signed [1:-2] low, input unused, input \up[0] , input \wire , input \a.b/c ,
    inout [1:0] pad, output signed [4:0] sum, output [-1:0] \output , output [2:0] \x+y );
  assign sum = up + low, pad[1] = one ? third : 1'bz;
  assign \output = {high[7] & \wire , up[0] ^ \up[0] };
  assign \x+y = {\a.b/c ^ pad[0], 1'bz, high[4]};
endmodule"""
STATE = """
(* blackbox *) module box #(parameter N = 1) (input [1:0] i, output [1:0] o); endmodule
module state(input c, d, r, s, e, input [1:0] a, output reg [6:0] q, output [1:0] m, o, output t);
  reg [1:0] memory[0:3], address;
  initial q[0] = 1;
  always @(posedge c) q[0] <= q[0] ^ a[0];
  always @(negedge d) if (e) q[1] <= &a;
  always @(posedge c, negedge r) if (!r) q[2] <= 1; else q[2] <= ^a;
  always @(posedge c, posedge r, posedge s) if (r) q[3] <= 0; else if (s) q[3] <= 1;
    else q[3] <= |a;
  always @(posedge c, posedge s) if (s) q[4] <= e; else q[4] <= d;
  always @* if (!e) q[5] = a[0] & d;
  always @* if (r) q[6] = 0; else if (e) q[6] = a[1];
  always @(posedge c) begin memory[a] <= q[1:0]; address <= ~a; $display("%d", a); end
  assign m = memory[address], t = s ? r : 1'bz;
  box #(3) b(a ^ m, o);
endmodule"""


def design_of(folder, text, name="x.v"):
    (folder / name).write_text(text)
    return folder / name


def interface(folder, file, top):
    """Return a module's ports in order, as Yosys reads them."""
    run_yosys(None, folder, f"read_verilog {file}\nproc\nwrite_json ports.json", 60)
    module = json.loads((folder / "ports.json").read_text())["modules"][top]
    return [
        (
            name,
            port | {"bits": len(port["bits"])},
            "single_bit_vector" in str(module["netnames"][name]),
        )
        for name, port in module["ports"].items()
    ]


@pytest.mark.parametrize(
    ("top", "text"),
    [
        ("odd-ports", PORTS),
        (
            "x",
            "module x(input [0:0] a, input [0:3] b, output [4:0] y); assign y = a + b; endmodule",
        ),
        ("optimised", ACCUMULATOR.read_text().replace("accumulator", "optimised")),
        ("optimised", "module optimised(input [1:0] a, output y); assign y = ^a; endmodule"),
    ],
    ids=["every kind", "no registers", "our name with registers", "our name"],
)
def test_every_port_keeps_its_name_place_range_direction_and_sign(top, text, tmp_path):
    assert finish(game(design_of(tmp_path, text)), tmp_path)["proof"] == "proved"
    assert interface(tmp_path, "best/mapped.v", top) == interface(tmp_path, "x.v", top)


def test_a_parent_gets_a_signed_result_and_may_name_a_parameters_default_only(tmp_path):
    text = """module add #(parameter W = 4, BIAS = -1, KIND = "fast")
        (input signed [W-1:0] a, b, output signed [W:0] y); assign y = a + b + BIAS; endmodule"""
    assert finish(game(design_of(tmp_path, text)), tmp_path)["equivalent"]

    def check(parameters):
        parent = f"module p(output [7:0] y); add #({parameters}) u(-4'sd3, -4'sd2, y); endmodule"
        design_of(tmp_path, parent, "p.v")
        script = "read_verilog best/mapped.v p.v\nhierarchy -check -top p\nproc\nflatten\n"
        run_yosys(None, tmp_path, f"{script}sat -verify -prove y 8'b11111010", 60)

    check('4, -1, "fast"')
    with pytest.raises(rlcli.UserError, match="BIAS_must_keep_its_default"):
        check(".BIAS(0)")


def test_an_output_that_is_never_driven_stays_so(tmp_path):
    text = "module x(input a, b, output y, z); assign y = a & b, z = 1'bz; endmodule"
    assert finish(game(design_of(tmp_path, text)), tmp_path)["equivalent"]
    assert "assign z = 1'hz" in (tmp_path / "best/mapped.v").read_text()


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    """The folder of a design with registers of every kind, and its `mapped.v`."""
    run = tmp_path_factory.mktemp("state")
    (callback,) = game(design_of(run, STATE), top="state").callbacks()
    with closing(callback):
        callback.on_start(run)
        yield callback.best, (run / "best/mapped.v").read_text()


def test_registers_latches_memories_buses_and_black_boxes_are_proved(stateful):
    best, verilog = stateful
    (best.folder / "mapped.v").write_text(verilog)
    assert best.finish() == "proved"


@pytest.mark.parametrize(
    ("right", "wrong", "verdict"),
    [
        (r"input wire \[1:0\] a", "input wire signed [1:0] a", "different"),
        (r"input wire \[1:0\] a", "input wire [0:1] a", "different"),
        (r"input wire c,\n  input wire d", "input wire d, input wire c", "different"),
        (r"input wire e", "inout wire e", "different"),
        (r"\.c\(c\)", ".c(d)", "different"),
        (r"\.c\(c\)", ".clock(c)", "failed"),
        (r"negedge d", "posedge d", "different"),
        (r"= 1'h1;", "= 1'h0;", "different"),
        (r"<= 1'h1;", "<= 1'h0;", "different"),
        (r"if \(!e\)", "if (e)", "different"),
        (r"\.E\(s\)", ".E(r)", "different"),
        (r"\.N\(32'sd3\)", ".N(4)", "different"),
        (r" & ", " | ", "different"),
    ],
)
def test_a_fault_anywhere_in_the_users_file_is_found(right, wrong, verdict, stateful):
    best, verilog = stateful
    faulty, changes = re.subn(right, wrong, verilog, count=1)
    (best.folder / "mapped.v").write_text(faulty)
    assert changes and best.finish() == verdict
    assert f"mapped.v: {verdict}" in (best.folder / "proof.log").read_text()


def test_a_fault_is_also_found_in_the_verilog_of_a_design_that_abc_read(tmp_path):
    (callback,) = game(TOGGLE).callbacks()
    with closing(callback):
        callback.on_start(tmp_path)
        verilog = tmp_path / "best/mapped.v"
        inverted = re.sub(r"(assign .* = )(.*);", r"\1~(\2);", verilog.read_text(), count=1)
        verilog.write_text(inverted)
        assert callback.on_end() and result_of(tmp_path)["proof"] == "different"


AWKWARD = """.model x
.inputs a b wire
.outputs a and same one late
.latch and late 1
.names a b late and
111 1
.names wire same
1 1
.names one
1
.end"""


@pytest.mark.parametrize("constants", [True, False])
def test_a_netlist_of_cells_is_verilog_whatever_its_names_and_library(constants, tmp_path):
    cells = LIBRARY.read_text()
    cells = cells if constants else cells[: cells.index("  cell (zero)")] + "}"
    args = CELLS | {"library": design_of(tmp_path, cells, "x.lib")}
    assert finish(game(design_of(tmp_path, AWKWARD, "x.blif"), **args), tmp_path)["equivalent"]
    verilog = (tmp_path / "best/mapped.v").read_text()
    assert "\\wire " in verilog and "\\buf " in verilog and "_const" not in verilog


def test_the_latches_of_a_blif_file_keep_the_clocks_that_it_names(tmp_path):
    text = TOGGLE.read_text().replace("state 1", "state fe c 1").replace("late 2", "late re a 2")
    assert finish(game(design_of(tmp_path, text, "x.blif")), tmp_path)["equivalent"]
    clocks = re.findall(r"always @\((.*)\)", (tmp_path / "best/registers.v").read_text())
    assert sorted(clocks) == ["negedge c", "posedge a"]


@pytest.mark.parametrize("polish_seconds", [0, 60])
def test_wires_and_constants_are_no_luts(polish_seconds, tmp_path):
    text = "module x(input a, b, output x, y, z); assign x = a ^ b, y = a, z = 1; endmodule"
    synthesis = game(design_of(tmp_path, text), polish_seconds=polish_seconds)
    result = finish(synthesis, tmp_path)
    assert [each["area"] for each in (result["best"], *result["baselines"].values())] == [1, 1, 1]
    assert synthesis.make_env().reset()[1]["area"] == 1


def test_a_design_whose_gates_map_to_no_lut_has_no_logic(tmp_path):
    text = ".i 2\n.o 1\n11 1\n10 1\n01 1\n00 1\n.e"
    with pytest.raises(rlcli.UserError, match="no logic"):
        game(design_of(tmp_path, text, "x.pla")).make_env()


@pytest.fixture
def stored(tmp_path):
    """A run of format 2, whose `mapped.v` has lost its signs and a port."""
    shutil.unpack_archive(Path(__file__).parent / "stored/format-2-synthesis.zip", tmp_path)
    return tmp_path / "accumulator-a2c"


def resume(run, steps):
    return app(["resume", str(run), f"--steps={steps}"], standalone_mode=False) or 0


def assert_counted_and_proved(run):
    result = result_of(run)
    count = [abc_program(None), "-s", "-c", "read mapped.blif; &get -m; &ps"]
    luts = re.search(r"lut = *(\d+)", subprocess.check_output(count, cwd=run / "best", text=True))
    assert result["proof"] == "proved" and result["best"]["area"] == int(luts[1]) <= 19
    shutil.copy(ACCUMULATOR, run.parent)
    ours, given = (f"{run.name}/best/mapped.v", ACCUMULATOR.name)
    assert interface(run.parent, ours, "accumulator") == interface(run.parent, given, "accumulator")


def find_design(run):
    config = run / "config.toml"
    config.write_text(config.read_text().replace("/designs/accumulator.v", str(ACCUMULATOR)))


def test_a_stored_run_resumes_with_its_circuit_mended_counted_and_proved(stored):
    find_design(stored)
    assert resume(stored, 36) == 0
    assert_counted_and_proved(stored)


def test_a_stored_run_whose_design_is_gone_fails_until_it_is_found(stored):
    assert resume(stored, 36) == 1 and result_of(stored)["proof"] == "no design"
    find_design(stored)
    assert resume(stored, 40) == 0
    assert_counted_and_proved(stored)


def test_figures_that_were_saved_with_another_count_are_measured_again(tmp_path):
    synthesis = game(TOGGLE)
    luts = finish(synthesis, tmp_path)["best"]["area"]
    result = tmp_path / "best/result.json"
    result.write_text(result.read_text().replace(f'"area": {luts}', '"area": 0'))
    assert finish(synthesis, tmp_path)["best"]["area"] == luts
    with closing(synthesis.make_envs(1, 0)) as envs:
        envs.reset(np.ones(1, bool), [0])
        saved = json.dumps(envs.snapshot())
        inflated = saved.replace(f'.aig", {luts},', '.aig", 99,')
        envs.restore(json.loads(inflated))
        assert json.dumps(envs.snapshot()) == saved != inflated
