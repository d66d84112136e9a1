"""What the default preset adds to the search: starts, plateaus, pace and polishing."""

import re
import subprocess
from contextlib import closing

import numpy as np
import pytest

import rlcli
from rlcli.synthesis.abc_pool import Circuit
from rlcli.synthesis.programs import abc_program
from rlcli.synthesis.search import RESTRUCTURINGS, SWEEP, Flow, Pace, Search
from rlcli.synthesis.settings import CLASSIC
from rlcli.training.config import resolve
from synthesis import ALU, TOGGLE, finish, game

slow = pytest.mark.slow  # it starts ABC


def flow_to(area, delay=1):
    return Flow((Circuit(f"{area}-{delay}", area, delay, 1, 1),))


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        "rlcli.synthesis.search.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )
    return now


@pytest.mark.parametrize(
    ("usual", "seconds", "saved", "rests"),
    [
        (0.01, 0.9, 0, False),  # a small circuit's steps are never slow
        (2, 3.9, 0, False),
        (2, 5, 0.004, True),
        (2, 5, 0.006, False),  # over 0.1% a second
    ],
)
def test_a_slow_transformation_rests_unless_it_pays(usual, seconds, saved, rests, clock):
    pace = Pace(usual)
    pace.record("dch", seconds, saved)
    clock[0] = 15 * seconds - 0.1
    assert pace.is_resting("dch") == rests and not pace.is_resting("balance")
    clock[0] += 0.2
    assert not pace.is_resting("dch")


@slow
def test_a_step_past_its_deadline_changes_nothing_and_is_not_tried_again_at_once(monkeypatch):
    monkeypatch.setattr("rlcli.synthesis.search.SHORTEST_DEADLINE", 0.2)
    monkeypatch.setattr("rlcli.synthesis.search.SHORTEST_SLOW", 0.1)
    search, pace, endless = game().search, Pace(0.001), "&get -n; &deepsyn -T 99; &put"
    monkeypatch.setattr("rlcli.synthesis.search.BUILT_IN", {endless})
    with closing(search.pool):
        start = search.best
        assert search.extend_at_pace(start, endless, pace) == start
        assert pace.is_resting(endless)
        own = "dc2; sleep -N 1"
        assert search.extend_at_pace(start, own, Pace(0.001)).sequence == (own,)


@slow
def test_the_base_crosses_plateaus_but_stays_near_the_best():
    search = Search(game(tolerance=0.02, give_up=0.1, max_levels=5).search.pool)
    search.best = best = flow_to(100)
    search.walk_on([flow_to(102), flow_to(90, delay=6), best])
    assert search.base == best
    search.walk_on([best, flow_to(101, delay=5)])
    assert search.base == flow_to(101, delay=5)
    assert [search.is_hopeless(flow_to(area).end) for area in (110, 111)] == [False, True]
    search.best = flow_to(95)
    assert search.base == search.best


@slow
def test_whole_episodes_of_training_begin_at_every_start():
    synthesis = game(restructure=True, detours=0)
    with closing(synthesis.make_envs(40, 0)) as envs:
        envs.reset(np.ones(40, bool), range(40))
    assert {env.flow.sequence for env in envs.envs} == {(), *((each,) for each in RESTRUCTURINGS)}
    assert synthesis.make_env().reset()[1]["area"] == synthesis.search.pool.initial.area


@slow
def test_a_design_that_cannot_be_collapsed_has_the_other_starts(tmp_path):
    design = tmp_path / "x.v"
    design.write_text("module x(input [11:0] a, b, output [23:0] y); assign y = a * b; endmodule")
    synthesis = game(design, restructure=True)
    synthesis.make_envs(1, 0).close()
    assert [start.sequence for start in synthesis.search.starts] == [(), (SWEEP,)]


@slow
def test_slack_is_traded_for_luts(tmp_path):
    design = tmp_path / "x.v"
    design.write_text("module x(input [31:0] a, b, output y); assign y = a < b; endmodule")
    tight, slack = (game(design, max_levels=30, use_slack=use) for use in (False, True))
    tight, slack = tight.search.pool.initial, slack.search.pool.initial
    assert slack.area < tight.area and tight.delay < slack.delay <= 30


@slow
@pytest.mark.parametrize(("design", "inputs"), [(ALU, 6), (ALU, 3), (ALU, 8), (TOGGLE, 2)])
def test_a_polished_netlist_is_proved_and_rebuilt_by_abc_alone(design, inputs, tmp_path):
    result = finish(game(design, lut_inputs=inputs, polish_seconds=60), tmp_path)
    best, folder = result["best"], tmp_path / "best"
    assert result["equivalent"] and result["limit_met"] and best["mapping"]
    if design == ALU and inputs <= 6:
        assert best["area"] < min(each["area"] for each in result["baselines"].values())

    def netlists():
        texts = [(folder / name).read_text() for name in ("mapped.blif", "optimised.v")]
        return [re.sub("(#|//) Benchmark.*\n", "", text) for text in texts]

    ours = netlists()
    subprocess.check_output([abc_program(None), "-s", "-f", "rebuild.abc"], cwd=folder)
    assert netlists() == ours
    luts = re.findall(r"\.names (.*)", ours[0].replace("\\\n", ""))
    widths = [len(lut.split()) - 1 for lut in luts]
    assert sum(width > 1 for width in widths) == best["area"] and max(widths) <= inputs


@slow
def test_a_polished_netlist_that_is_wrong_never_replaces_the_plain_one(tmp_path, monkeypatch):
    monkeypatch.setattr("rlcli.synthesis.polish.MAPPINGS", ["zeropo -N 0; if -K 6"])
    result = finish(game(polish_seconds=60), tmp_path)
    assert result["equivalent"] and not result["best"]["mapping"]


@slow
def test_with_no_time_to_polish_the_plain_netlist_stays(tmp_path):
    result = finish(game(polish_seconds=1e-6), tmp_path)
    assert result["equivalent"] and not result["best"]["mapping"]


@slow
def test_a_policy_brings_its_actions_to_a_new_run_unless_they_could_execute_something(tmp_path):
    args = {"design": TOGGLE, "transformations": CLASSIC, "polish_seconds": 0}
    run = rlcli.train("a2c", "Synthesis", game_args=args, steps=8, out=tmp_path)

    def actions(**args):
        flags = {"game": "Synthesis", "init_from": str(run), "game_args": {"design": ALU, **args}}
        return resolve("a2c", flags).game.action_names

    assert actions() == CLASSIC
    for policy in run.glob("checkpoints/*/policy.json"):
        policy.write_text(policy.read_text().replace('"balance"', '"source evil"'))
    with pytest.raises(rlcli.UserError, match="Cannot use the run's game argument"):
        actions()
    assert actions(transformations=CLASSIC[::-1]) == CLASSIC[::-1]
