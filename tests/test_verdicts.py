"""Any policy's score, baselines, the choice of the best, and how a run ended up."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box
from pytest import approx

import rlcli
from helpers import read_csv
from in_process import SHORT, SHORT_FLAGS, cli
from rlcli import UserError
from rlcli.cli.views.curve import Curve
from rlcli.evaluation.evaluation import paired
from rlcli.rollout.episodes import Episode
from rlcli.runs import folder
from rlcli.settings.common import Settings
from rlcli.training.best import Best
from rlcli.training.epochs import EpochStats
from rlcli.training.trend import Scores
from rlcli.training.validation import Validation
from rlcli.training.verdict import judge
from small_games import Copy, Luck
from test_export import MIXED, exported
from untrained import untrained

FILE = Path(__file__).with_name("small_games.py")
SMALL = {"envs": 4, "hidden": [8], "rollout_steps": 10, "epoch_steps": 400}


def episodes(scores):
    return [Episode(score, 1, False, {}) for score in scores]


def test_a_function_is_scored_with_no_run_and_beside_a_baseline():
    own = ["--policy", f"{FILE}:copying", "--game", f"{FILE}:Copy", "--episodes", 200, "--json"]
    report = json.loads(cli("test", *own, "--baseline", "random"))
    assert (report["mean"], report["step"]) == (approx(0, abs=1e-6), None)
    low, high = report["baseline"]["interval"]
    assert low < 5 * 2 / 3 < high < low + 0.4  # two uniform numbers lie 2/3 apart
    wide = ["--game-arg", "reach=8", "--baseline", "random"]
    assert json.loads(cli("test", *own, *wide))["baseline"]["mean"] == approx(
        report["baseline"]["mean"]
    )
    assert "): worse." in cli("test", "--policy", "random", *own[2:-1], "--baseline", own[1])


def test_a_difference_is_paired():
    result = paired(episodes([101, 202, 303]), episodes([100, 200, 300]))
    assert (result["mean"], result["difference"]) == (200, 2)
    assert result["interval"] == approx([2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5], abs=1e-3)


def test_a_functions_action_reaches_the_game_unrounded():
    class Exact(Copy):
        def __init__(self):
            super().__init__()
            self.action_space = Box(-1, 2, (2,), np.float64)

        def step(self, action):
            return self.look(), float(action.tolist() == [0, 0.1]), True, False, {}

    assert rlcli.test(policy=lambda _: [0, 0.1], game=Exact)["mean"] == 1


def test_a_class_is_made_for_each_episode_and_gets_the_mask():
    steps = []

    class Counting:
        def __init__(self):
            steps.append(0)

        def __call__(self, observation, mask):
            steps[-1] += 1
            return np.flatnonzero(mask)[0]

    report = rlcli.test(policy=Counting, game="Taxi-v4", episodes=3, max_steps=7)
    assert (steps, report["mean"]) == ([7, 7, 7], -7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": lambda _: 1.5}, r"returned 1\.5, which is not an action of Box"),
        ({"policy": lambda _: None}, "returned None"),
        ({"policy": lambda _: [np.nan]}, "returned .nan"),
        ({"policy": lambda _: 0.5, "game_args": {"discrete": True}}, "not an action of Discrete"),
        ({"policy": lambda seen: seen["x"]}, "(?s)failed on an observation.*IndexError"),
        ({"policy": "random", "game": None}, "names no game"),
        ({"policy": "random", "epsilon": 0.1}, "are for a run"),
        ({"policy": "absent.onnx"}, "Cannot read"),
        ({"policy": "random", "baseline": "absent"}, "does not exist"),
    ],
)
def test_a_bad_policy_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        rlcli.test(**{"game": Copy} | arguments)


@pytest.mark.slow
def test_an_onnx_file_plays_as_its_run(tmp_path, tmp_path_factory):
    exported(tmp_path, "ppo", MIXED, network="lstm", lstm_size=3, convolutions="4x3x3/1")
    run = tmp_path / "checkpoints/last"
    report = rlcli.test(run, baseline=tmp_path / "p.onnx")
    assert report["baseline"]["difference"] == 0
    with pytest.raises(UserError, match=r"takes observation\.camera"):
        rlcli.test(policy=tmp_path / "p.onnx", game=Copy)
    cli(
        "export",
        "--checkpoint",
        run := untrained(tmp_path_factory.mktemp("b"), "sac", Copy),
        "--out",
        tmp_path / "b.onnx",
    )
    both = [rlcli.test(policy=tmp_path / "b.onnx", game=Copy, baseline=run), rlcli.test(run)]
    assert both[0]["returns"] == approx(both[1]["returns"], abs=1e-4)
    assert both[0]["baseline"]["mean"] == both[1]["mean"]


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_probabilities_are_those_of_the_draws(tmp_path, agent):
    given = {"game_args": {"discrete": True}, "test_epsilon": 0.3}
    policy, seen = rlcli.load(untrained(tmp_path, agent, Copy, **given)), np.float32([0.5])
    drawn = policy.act_batch([seen] * 3000, deterministic=False)
    assert policy.probabilities(seen) == approx(np.bincount(drawn) / 3000, abs=0.03)
    assert policy.probabilities(seen, mask=[1, 0, 1])[1] == 0


@pytest.mark.slow
def test_a_learned_run_says_so_and_shows_its_baseline(tmp_path):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items()]
    given = ["--game", f"{FILE}:Copy", "--baseline", f"{FILE}:copying(short_by=0.5)"]
    shown = cli(
        "train",
        "ppo",
        *given,
        *flags,
        "--steps=2400",
        "--initial-std=0.3",
        "--learning-rate=1e-4",
        "--out",
        tmp_path,
    )
    record = folder.record(tmp_path)
    assert record["verdict"] == "improving" and record["verdict_sentence"] in shown
    assert f"rlcli resume {tmp_path} --steps 4800" in shown
    assert record["baseline"]["mean"] == approx(-1.25, abs=0.3)
    assert "--- baseline small_games.py:copying(short_by=0.5)" in cli("plot", tmp_path)
    cli("plot", tmp_path, "--out", tmp_path / "a.svg")
    assert "baseline small_games.py" in (tmp_path / "a.svg").read_text()
    more = SMALL | {"steps": 800, "validation_episodes": 0, "learning_rate": 1e-30}
    more |= {"init_from": tmp_path, "initial_std": 0.3, "out": tmp_path / "more"}
    assert folder.record(rlcli.train("ppo", f"{FILE}:Copy", **more))["verdict"] == "levelled_off"


def test_the_live_curve_has_the_baseline_at_its_height():
    curve = Curve()
    curve.baseline, curve.points = 10, [0, 1, 2]
    assert curve.render(10).plain.splitlines()[0].split() == ["10", "┄┄┄┄", "baseline"]


@pytest.mark.slow
def test_luck_is_no_better_than_random_and_a_fixed_policy_validates_alike(tmp_path):
    flags = SMALL | {"game_args": {"discrete": True}, "steps": 800}
    runs = folder.runs_in(rlcli.train("a2c", Luck, seeds=20, out=tmp_path / "luck", **flags))
    assert sum(folder.record(run)["verdict"] == "no_better_than_random" for run in runs) >= 19
    flags |= {"learning_rate": 1e-30, "normalise_input": False}
    rows = read_csv(rlcli.train("a2c", Luck, out=tmp_path / "fixed", **flags) / "progress.csv")
    assert len(rows) == 2 and len({row["validation_reward"] for row in rows}) == 1


@pytest.mark.parametrize(
    ("means", "figures", "kind", "words"),
    [
        ([0, 2, 4, 6, 8, 10], {}, "improving", "Still improving"),
        ([0, 9, 9, 9, 9, 9], {}, "levelled_off", "Levelled off"),
        ([0, 9, 9, 9, 9, 1], {"entropy_gone_at": 2}, "fell_back", "entropy was gone by step 2"),
        ([1, 1, 1, 1, 1, 1], {"explained": 0.01}, "no_better_than_random", "explain nothing"),
        ([0, 0, 0, 0, 0, 0], {}, "no_better_than_random", "no reward was ever seen"),
    ],
)
def test_each_verdict_and_its_cause(means, figures, kind, words):
    curve = [Scores(step, 50, mean, float(any(means))) for step, mean in enumerate(means, 1)]
    stats = EpochStats(step=6, training_curve=curve, **figures)
    validator = SimpleNamespace(settings=Settings(agent="", game="", validation_episodes=0))
    verdict = judge(stats, None, validator, 0, has_levelled=False, seconds=1)
    assert verdict.kind == kind and words in verdict.sentence


def test_a_lucky_policy_loses_the_play_off_within_its_share_of_the_steps():
    truth = {"lucky": [9, -1, 6, 0, *[0] * 400], "good": [2] * 404}
    validator = SimpleNamespace(
        play=lambda name, seed, count, known: episodes(truth[name][known:count]),
        start_over=lambda: None,
    )

    def wins(new, old, step):
        best, validation = (
            Best(truth[old][:4]),
            Validation(episodes(truth[new][:4]), 0, False, 0, 4),
        )
        result = best.loses_to(validation, (new, old), validator, 0, step)
        assert best.playoff_steps <= step / 10
        return result

    assert wins("lucky", "good", step=50)  # there is no time for one
    assert not wins("lucky", "good", step=5000) and wins("good", "lucky", step=5000)


@pytest.mark.slow
def test_reinforce_takes_a_baseline_policy_beside_its_own_switch(tmp_path):
    given = ["--game", f"{FILE}:Copy", "--game-arg", "discrete=true", *SHORT_FLAGS]
    cli("train", "pg", "--baseline", "random", "--baseline", *given, "--out", tmp_path)
    assert folder.record(tmp_path)["baseline"]["policy"] == "random"
    run = rlcli.train("pg", "FrozenLake-v1", baseline=False, out=tmp_path / "b", **SHORT)
    assert "baseline = false" in (run / "config.toml").read_text()


def test_ties_do_not_add_up_to_a_worse_policy():
    best, noise = Best([10.0] * 4), np.array([1, -1, 1, -1])
    for epoch in range(1, 20):
        scores = (np.array(best.scores) - 0.4 + noise * (-1) ** epoch).tolist()
        best.loses_to(Validation(episodes(scores), 0, False, 0, 4), ((), ()), None, 0, step=0)
    assert np.mean(best.scores) == approx(9.6)
