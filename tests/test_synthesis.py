"""The game, on the real ABC and Yosys."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcli import UserError
from rlcli.games import make_game
from rlcli.synthesis import rules
from rlcli.synthesis.best import BestFolder, prove
from rlcli.synthesis.circuit import Circuit, Route
from rlcli.synthesis.programs import abc_program, yosys_command
from rlcli.synthesis.settings import RECIPES, USUAL

CIRCUITS = Path(__file__).parent / "circuits"
ALU, LIBRARY = CIRCUITS / "alu.v", CIRCUITS / "small.lib"
CELLS = {"target": "cells", "library": LIBRARY}


def game(design=ALU, **args):
    return make_game("Synthesis", {"design": design, **args})


def sized(area, delay):
    return Circuit(f"{area}-{delay}", area, delay, 1, 1)


def abcs():
    return [child for child in psutil.Process().children(True) if "abc" in child.name()]


def finish(synthesis, folder, actions=()):
    """Play the actions as a run would, and give its result."""
    kept = BestFolder(synthesis.search, folder)
    with closing(synthesis.make_env()) as env:
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        kept.conclude()
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def alu():
    return game(length=6)


@pytest.mark.parametrize(
    ("delay", "rewards"), [(10, [3, 0, -1]), (11, [3, 2, 1]), (12, [2, 0, -2]), (13, [-1, -2, -3])]
)
def test_the_table_of_drills(delay, rewards):
    paid = [rules.table_reward(sized(50, 12), sized(area, delay), 10) for area in (49, 50, 51)]
    assert paid == rewards


def test_any_circuit_within_the_limit_is_worth_more_than_any_past_it():
    worths = [rules.worth(sized(*c), sized(200, 10), 10) for c in [(150, 10), (900, 9), (1, 11)]]
    assert worths == pytest.approx([25, -100, -110])


def test_a_route_drops_the_steps_that_led_nowhere():
    a, b, c = sized(3, 1), sized(2, 1), sized(1, 1)
    route = Route((a,)).then("x", b).then("same", b).then("y", c)
    assert route == Route((a, b, c), ("x", "y"))
    assert route.then("back", b) == Route((a, b), ("x",))


@given(st.lists(st.integers(0, len(USUAL) - 1), min_size=6, max_size=6))
def test_rewards_sum_to_the_gain_of_the_best_circuit_within_the_limit(alu, actions):
    initial, env = alu.search.pool.initial, alu.make_env()
    env.reset(seed=0)
    observations, rewards, ended, _, infos = zip(*map(env.step, actions), strict=True)
    env.close()
    within = [info["area_now"] for info in infos if info["delay_now"] <= initial.delay]
    assert infos[-1]["area"] == min([initial.area, *within])
    assert sum(rewards) == pytest.approx(100 * (1 - infos[-1]["area"] / initial.area))
    assert ended == (False,) * 5 + (True,)
    assert all(map(env.observation_space.contains, observations))


def test_the_nine_counts_and_the_luts_of_a_circuit_worked_by_hand(tmp_path):
    # y = a & b, z = !a & !c, w = y & !d
    (tmp_path / "x.aag").write_text(
        "aag 7 4 0 3 3\n2\n4\n6\n8\n10\n12\n14\n10 2 4\n12 3 7\n14 10 9\n"
    )
    with closing(game(tmp_path / "x.aag", observation="counts").make_env()) as env:
        observation, info = env.reset()
    assert observation.tolist() == [4, 3, 3, 6, 2, 0, 0.5, 0.25, 0.25]
    assert (info["area"], info["delay"]) == (3, 1)


def test_threads_that_ask_for_the_same_step_share_one_computation(monkeypatch):
    with closing(game().search.pool) as pool:
        asked, run = [], pool.run
        monkeypatch.setattr(pool, "run", lambda line: asked.append(line) or run(line))
        with ThreadPoolExecutor(4) as threads:
            (result,) = set(threads.map(pool.transform, [pool.initial] * 8, ["dc2"] * 8))
        assert (len(asked), pool.steps) == (2, 1)  # a transformation and a mapping
        assert pool.transform(pool.initial, "dc2; print_stats") == result
        assert len(asked) == 3  # the same circuit by another way is not mapped again


def test_detours_start_from_the_best_circuit_and_playing_never_does(tmp_path):
    synthesis = game(detours=1, detour_length=2)
    result = finish(synthesis, tmp_path)
    assert result["best"]["area"] < result["baselines"]["initial"]["area"]
    with closing(synthesis.make_envs(2, 0)) as envs:
        envs.reset(np.ones(2, bool), [1, 2])
        first, second = envs.step(np.array([0, 1])), envs.step(np.array([0, 1]))
    assert (first.metrics["area"] <= result["best"]["area"]).all()
    assert second.terminated.all() and not first.terminated.any()
    assert synthesis.make_env().reset()[1]["area"] == result["baselines"]["initial"]["area"]


@pytest.mark.parametrize("args", [{}, {"lut_inputs": 4}, CELLS, CELLS | {"clock_period": 900}])
def test_the_script_rebuilds_the_files_with_abc_alone(args, tmp_path):
    result = finish(game(**args), tmp_path, range(len(USUAL) - 1))
    assert result["equivalent"] and result["proof"] == "proved"

    def netlists():
        names = ("optimised.aig", "mapped.blif", "mapped.v")
        found = [re.sub(rb"written by ABC on .*", b"", (tmp_path / n).read_bytes()) for n in names]
        for name in names:
            (tmp_path / name).unlink()
        return [re.sub(rb"c\n\w+\0", b"", found[0]), *found[1:]]

    ours = netlists()
    command = [abc_program(None), "-s", "-f", "rebuild.abc"]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert netlists() == ours
    area = re.search(r"(?: nd|Area) = *([\d.]+)", said)[1]
    assert float(area) == result["best"]["area"]


def test_a_wrong_circuit_is_caught(tmp_path):
    design, wrong = tmp_path / "x.v", "zeropo -N 0"  # which is right for all inputs but one
    design.write_text("module x(input [39:0] a, output y); assign y = &a; endmodule")
    result = finish(game(design, transformations=["balance", wrong]), tmp_path, [1])
    assert result["best"]["sequence"] == [wrong]
    assert (result["equivalent"], result["proof"]) == (False, "different")


def test_a_proof_that_runs_out_of_time_proves_nothing(tmp_path):
    result = finish(game(proof_seconds=1e-6), tmp_path)
    assert (result["equivalent"], result["proof"]) == (False, "undecided")


def test_with_a_limit_that_none_meets_the_closest_is_kept(tmp_path):
    synthesis = game(max_levels=1, lut_inputs=3)
    result = finish(synthesis, tmp_path, [USUAL.index("sop-balance")] * 2)
    assert not result["limit_met"]
    assert result["best"]["delay"] < result["baselines"]["resyn2"]["delay"]
    assert result["best"]["area"] > result["baselines"]["resyn2"]["area"]


def test_registers_keep_their_clock_and_reset(tmp_path):
    assert finish(game(CIRCUITS / "counter.v"), tmp_path, range(7))["equivalent"]
    assert "always @(posedge clk, negedge reset_n)" in (tmp_path / "registers.v").read_text()
    (tmp_path / "counter.v").write_bytes((CIRCUITS / "counter.v").read_bytes())
    (tmp_path / "check.ys").write_text(
        "read_verilog counter.v; synth -flatten -noabc -top counter; splitnets -ports\n"
        "rename counter gold; design -stash gold\n"
        "read_verilog registers.v mapped.v; synth -flatten -noabc -top counter\n"
        "design -copy-from gold gold; async2sync\n"
        "miter -equiv -flatten -make_assert gold counter miter\n"
        "sat -verify -prove-asserts -set-init-zero -seq 6 miter\n"
    )
    command = [*yosys_command(None), "-s", "check.ys"]
    assert "SUCCESS" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_latches_of_a_netlist_stay_in_it(tmp_path):
    toggle = game(CIRCUITS / "toggle.blif")
    with closing(toggle.search.pool) as pool:
        for name in USUAL:
            circuit = pool.transform(pool.initial, RECIPES.get(name, name))
            assert prove(pool, circuit.file)[0] == "proved", name
    assert finish(toggle, tmp_path, range(len(USUAL)))["equivalent"]
    assert re.search(r"\.latch +\S+ +state +1", (tmp_path / "mapped.blif").read_text())


def test_of_several_top_modules_one_must_be_named(tmp_path, alu):
    both = tmp_path / "both.v"
    both.write_text(ALU.read_text() + (CIRCUITS / "counter.v").read_text())
    with pytest.raises(UserError, match=r"several top modules: (alu, counter|counter, alu)"):
        game(both).make_env()
    with pytest.raises(UserError, match="Module `nope' not found"):
        game(both, top="nope").make_env()
    assert game(both, top="add").search.pool.initial.area < alu.search.pool.initial.area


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
    assert finish(game(tmp_path / "x.v", top="x"), tmp_path / "best")["equivalent"]
    assert re.search(expected, (tmp_path / "best" / file).read_text())


def test_the_files_of_a_killed_run_are_swept_and_a_living_one_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    living, dead = game(CIRCUITS / "toggle.blif").search.pool, tmp_path / "rlcli-circuits-dead"
    dead.mkdir()
    for folder in (dead, living.folder):
        (folder / ".lock").touch()
        os.utime(folder / ".lock", (0, 0))
    game(CIRCUITS / "toggle.blif").make_env()
    assert living.folder.exists() and not dead.exists()


def test_an_include_is_found_beside_the_design(tmp_path):
    (tmp_path / "w.vh").write_text("`define W 3\n")
    (tmp_path / "x.v").write_text(
        '`include "w.vh"\nmodule x(input [`W:0] a, output y); assign y = &a; endmodule'
    )
    assert game(tmp_path / "x.v").search.pool.initial.gates == 3


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("x.v", "module x(input a, output y);\nassign y = ;\nendmodule", r"x\.v:2: ERROR: syntax"),
        ("x.v", "", "holds no module"),
        ("x.v", "module x(input a, output y); assign y = a; endmodule", "no logic"),
        ("x.v", "module x(input a, output y); gone g(a, y); endmodule", "gone"),
        ("x.blif", ".model x\n.inputs a\n.outputs y\n.names a y\n11 1\n.end", "Line 5"),
        ("x.blif", ".model x\n.inputs a\n.outputs y\n.names a tyop y\n11 1\n.end", "tyop"),
        ("x.aig", "not a circuit", "ABC cannot read"),
        ("x.aig", "aig 9 2 0 1 7\n6\n", "ABC cannot read"),
        ("x.vhd", "", "End its name with"),
        ("x.v", None, "No such file"),
        ("x.lib", "library (x) {\ncell (a) {\narea 1;\n}\n}", "Line +3"),
        ("x.lib", "library (x) {\ncell (a\n", "ABC died"),
        ("x.lib", "library (x) {\n}\n", "ABC cannot"),
        ("x.lib", None, "No such file"),
    ],
)
def test_a_bad_file_gets_the_tools_complaint(name, text, complaint, tmp_path):
    path = tmp_path / name
    if text is not None:
        path.write_text(text)
    is_library = name.endswith(".lib")
    bad = game(CIRCUITS / "toggle.blif", **CELLS | {"library": path}) if is_library else game(path)
    with pytest.raises(UserError, match=complaint) as caught:
        bad.make_env()
    assert str(path) in str(caught.value)
    assert not abcs()


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({"design": None}, "design=FILE"),
        ({"target": "cells"}, "library=FILE"),
        ({"library": LIBRARY}, "target=cells"),
        (CELLS | {"max_levels": 3}, "clock_period"),
        ({"top": "x; shell"}, "Bad game argument top"),
        ({"transformations": "balance,!ls"}, "ABC commands"),
        ({"transformations": "balance,write ../x.v"}, "ABC commands"),
        ({"transformations": "balance,balance"}, "twice"),
        ({"transformations": "balance,rewite"}, "unknown command 'rewite'"),
        ({"transformations": "balance,if -K 4"}, "leave an AIG"),
        ({"abc": "./no-such-abc"}, "no program"),
        ({"abc": "false"}, "ABC died"),
        ({"yosys": "no-such-yosys"}, "no program"),
    ],
)
def test_bad_arguments_are_refused(args, complaint):
    with pytest.raises(UserError, match=complaint):
        game(**args).make_env()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_an_abc_that_dies_or_hangs_is_replaced(fault, alu):
    synthesis = game(alu.search.pool.folder / "design.aig", step_seconds=2)
    with closing(synthesis.make_env()) as env, closing(alu.make_env()) as undisturbed:
        env.reset()
        env.step(0)
        (running,) = abcs()
        os.kill(running.pid, fault)
        after = env.step(6)[-1]
        assert not running.is_running()
        undisturbed.reset()
        assert [undisturbed.step(action)[-1] for action in (0, 6)][-1] == after
    assert not abcs()
