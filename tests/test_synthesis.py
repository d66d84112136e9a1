"""The game and its callback, on the real ABC and Yosys."""

import io
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from rlcli import UserError
from rlcli.games.lookup import find_game
from rlcli.synthesis import Synthesis
from rlcli.synthesis.abc_pool import Circuit
from rlcli.synthesis.env import score, table_reward
from rlcli.synthesis.programs import abc_program
from rlcli.synthesis.search import Flow
from rlcli.synthesis.settings import CLASSIC, USUAL
from synthesis import CELLS, LIBRARY, TOGGLE, abcs, finish, game, result_of

slow = pytest.mark.slow  # it starts ABC


def sized(area, delay):
    return Circuit(f"{area}-{delay}", area, delay, 1, 1)


@pytest.fixture(scope="module")
def alu():
    return game(length=6)


@pytest.mark.parametrize(
    ("delay", "expected"), [(10, [3, 0, -1]), (11, [3, 2, 1]), (12, [2, 0, -2]), (13, [-1, -2, -3])]
)
def test_the_table_of_drills(delay, expected):
    paid = [table_reward(sized(50, 12), sized(area, delay), 10) for area in (49, 50, 51)]
    assert paid == expected


def test_any_circuit_within_the_limit_scores_more_than_any_past_it():
    scores = [score(sized(*c), sized(200, 10), 10) for c in [(150, 10), (900, 9), (1, 11)]]
    assert scores == pytest.approx([25, -100, -110])


def test_a_flow_drops_the_steps_that_led_nowhere():
    a, b, c = sized(3, 1), sized(2, 1), sized(1, 1)
    flow = Flow((a,)).then("x", b).then("same", b).then("y", c)
    assert flow == Flow((a, b, c), ("x", "y"))
    assert flow.then("back", b) == Flow((a, b), ("x",))


@slow
@given(st.lists(st.integers(0, len(USUAL) - 1), min_size=6, max_size=6))
def test_rewards_sum_to_the_gain_of_the_best_circuit_within_the_limit(alu, actions):
    initial, env = alu.search.pool.initial, alu.make_env()
    env.reset(seed=0)
    observations, paid, ended, _, infos = zip(*map(env.step, actions), strict=True)
    env.close()
    within = [info["area_now"] for info in infos if info["delay_now"] <= initial.delay]
    assert infos[-1]["area"] == min([initial.area, *within])
    assert sum(paid) == pytest.approx(100 * (1 - infos[-1]["area"] / initial.area))
    assert ended == (False,) * 5 + (True,)
    assert all(map(env.observation_space.contains, observations))


@slow
def test_the_nine_counts_and_the_luts_of_a_circuit_worked_by_hand(tmp_path):
    # y = a & b, z = !a & !c, w = y & !d
    (tmp_path / "x.aag").write_text(
        "aag 7 4 0 3 3\n2\n4\n6\n8\n10\n12\n14\n10 2 4\n12 3 7\n14 10 9\n"
    )
    with closing(game(tmp_path / "x.aag", observation="counts").make_env()) as env:
        observation, info = env.reset()
    assert observation.tolist() == [4, 3, 3, 6, 2, 0, 0.5, 0.25, 0.25]
    assert (info["area"], info["delay"]) == (3, 1)


@slow
def test_threads_that_ask_for_the_same_step_share_one_computation(monkeypatch):
    with closing(game().search.pool) as pool:
        asked, run = [], pool.run
        monkeypatch.setattr(pool, "run", lambda line, _: asked.append(line) or run(line))
        with ThreadPoolExecutor(4) as threads:
            (result,) = set(threads.map(pool.transform, [pool.initial] * 8, ["dc2"] * 8))
        assert (len(asked), pool.steps) == (2, 1)  # a transformation and a mapping
        assert pool.transform(pool.initial, "dc2; print_stats") == result
        assert len(asked) == 3  # the same circuit by another way is not mapped again


@slow
def test_detours_start_from_the_best_circuit_and_playing_never_does(tmp_path):
    synthesis = game(detours=1, detour_length=2)
    result = finish(synthesis, tmp_path)
    assert result["best"]["area"] < result["baselines"]["initial"]["area"]
    with closing(synthesis.make_envs(2, 0)) as envs:
        envs.reset(np.ones(2, bool), [1, 2])
        first, second = envs.step(np.array([0, 1])), envs.step(np.array([0, 1]))
    assert (first.metrics["area"] <= result["best"]["area"]).all()
    assert second.terminated.all() and not first.terminated.any()
    assert (first.discount.tolist(), second.discount.tolist()) == ([1, 1], [0, 0])
    assert synthesis.make_env().reset()[1]["area"] == result["baselines"]["initial"]["area"]


@slow
@pytest.mark.parametrize("args", [{}, {"lut_inputs": 4}, CELLS, CELLS | {"clock_period": 900}])
def test_the_script_rebuilds_the_files_with_abc_alone(args, tmp_path):
    result = finish(game(**args), tmp_path, range(len(USUAL) - 1))
    assert result["equivalent"] and result["proof"] == "proved"
    best = tmp_path / "best"

    def netlists():
        names = ("optimised.aig", "mapped.blif", "optimised.v")
        found = [re.sub(rb"written by ABC on .*", b"", (best / n).read_bytes()) for n in names]
        for name in names:
            (best / name).unlink()
        return [re.sub(rb"c\n\w+\0", b"", found[0]), *found[1:]]

    ours = netlists()
    command = [abc_program(None), "-s", "-f", "rebuild.abc"]
    output = subprocess.check_output(command, cwd=best, text=True)
    assert netlists() == ours
    area = re.search(r"(?:lut|Area) = *([\d.]+)", output)[1]
    assert float(area) == result["best"]["area"]


@slow
def test_a_wrong_circuit_is_caught(tmp_path):
    design, wrong = tmp_path / "x.v", "zeropo -N 0"  # which is right for all inputs but one
    design.write_text("module x(input [39:0] a, output y); assign y = &a; endmodule")
    synthesis = game(design, transformations=["balance", wrong])
    result = finish(synthesis, tmp_path, [1])
    with closing(synthesis.callbacks()[0]) as callback:
        callback.on_start(tmp_path)
        assert callback.on_end() == "Its circuit is NOT equivalent to the design: do not use it."
    assert result["best"]["sequence"] == [wrong]
    assert (result["equivalent"], result["proof"]) == (False, "different")


@slow
def test_a_proof_that_runs_out_of_time_is_the_runs_problem(tmp_path):
    with closing(game(proof_seconds=1e-6).callbacks()[0]) as callback:
        callback.on_start(tmp_path)
        assert callback.on_end() == "Its circuit is not proved equivalent to the design."
    result = result_of(tmp_path)
    assert (result["equivalent"], result["proof"]) == (False, "undecided")


@slow
def test_with_a_limit_that_none_meets_the_closest_is_kept(tmp_path):
    synthesis = game(max_levels=1, lut_inputs=3)
    result = finish(synthesis, tmp_path, [USUAL.index("sop-balance")] * 2)
    assert not result["limit_met"]
    assert result["best"]["delay"] < result["baselines"]["resyn2"]["delay"]
    assert result["best"]["area"] > result["baselines"]["resyn2"]["area"]


@slow
def test_the_files_of_a_killed_run_are_swept_and_a_living_one_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    living, dead = game(TOGGLE).search.pool, tmp_path / "rlcli-circuits-dead"
    dead.mkdir()
    for folder in (dead, living.folder):
        (folder / ".lock").touch()
        os.utime(folder / ".lock", (0, 0))
    game(TOGGLE).make_env()
    assert living.folder.exists() and not dead.exists()


@slow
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
        ({"abc": "a\0bc"}, "Bad game argument abc"),
        ({"abc": "false"}, "ABC died"),
        ({"yosys": "no-such-yosys"}, "no program"),
    ],
)
def test_bad_arguments_are_refused(args, complaint):
    with pytest.raises(UserError, match=complaint):
        game(**args).make_env()


@slow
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


@pytest.mark.parametrize("name", ["synthesis", "rlcli.synthesis:Synthesis"])
def test_it_is_found_by_its_short_name_and_as_an_outsider_is(name):
    made = find_game(name).make({"design": "absent.v", "transformations": "balance,dc2"})
    assert isinstance(made, Synthesis) and made.action_names == ("balance", "dc2")


def test_presets_give_each_agent_only_the_settings_that_it_has():
    length = {"steps": 100_000, "max_seconds": 105, "epoch_steps": 1_000, "validation_episodes": 0}
    length |= {"steps_limit": 0, "decay_start": 0, "input_floor": 0.1}
    own, dqn, ppo = (Synthesis.preset(agent, "default") for agent in ("my:Agent", "dqn", "ppo"))
    assert own == length | {"game_args": dqn["game_args"]}
    assert dqn.items() >= (length | {"envs": 4, "n_step": 3}).items() and "test_sample" not in dqn
    assert ppo.items() >= (length | {"envs": 4, "test_sample": True}).items()
    assert "n_step" not in ppo
    assert Synthesis.preset("a2c", "original")["game_args"]["transformations"] == list(CLASSIC)
    assert not Synthesis.preset("a3c", "original") and not Synthesis.preset("dqn", "nature")


def test_the_callback_is_silent_before_its_run_starts():
    (callback,) = game("absent.v").callbacks()
    assert [callback.status(), callback.curve_point(), callback.summary()] == [None] * 3
    callback.close()


@slow
def test_the_callback_follows_the_search_of_its_own_environments(tmp_path):
    synthesis = game()
    (callback,) = synthesis.callbacks()
    with closing(synthesis.make_envs(1, 0)) as envs, closing(callback):
        callback.on_start(tmp_path)
        first = result_of(tmp_path)["best"]["area"]
        envs.reset(np.ones(1, bool), [0])
        for action in range(len(USUAL)):
            envs.step(np.array([action]))
        callback.on_rollout()
        best = result_of(tmp_path)["best"]
        assert callback.curve_point() == best["area"] < first
        assert callback.status() == f"best circuit {best['area']} LUTs, {best['delay']} levels"
        assert callback(None) is None and callback.on_end() is None
    console = Console(file=io.StringIO())
    console.print(callback.summary())
    assert "proved it equivalent" in console.file.getvalue() and not abcs()


@slow
def test_a_better_circuit_in_the_folder_stays_unless_it_is_damaged(tmp_path):
    better = finish(game(), tmp_path, range(len(USUAL)))["best"]
    assert finish(game(), tmp_path)["best"] == better
    (tmp_path / "best/mapped.blif").unlink()
    result = finish(game(), tmp_path)
    assert result["best"]["area"] > better["area"] and result["equivalent"]
    (tmp_path / "best/result.json").write_text('{"best": {"area": "0", "delay": []}}')
    assert finish(game(), tmp_path) == result


@slow
@pytest.mark.parametrize("changed", [(), ("length",), ("design",), ("top",), ("library",)])
def test_the_copies_in_a_run_are_read_unless_the_files_were_changed(changed, tmp_path):
    initial = finish(game(TOGGLE, **CELLS), tmp_path)["baselines"]["initial"]
    moved = game("absent.blif", target="cells", library="absent.lib")
    moved.use_copies([tmp_path / "never-started", tmp_path], changed)
    if changed in [(), ("length",)]:
        assert moved.make_env().reset()[1]["area"] == initial["area"]
    else:
        with pytest.raises(UserError, match=r"absent\.blif"):
            moved.make_env()
