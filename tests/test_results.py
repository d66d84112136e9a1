"""`compare`, `plot` and `inspect`."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

import rlcli as api
from helpers import contents, rlcli
from probes import settings_with
from rlcli import UserError
from rlcli.cli.views import comparing
from rlcli.experiments.comparison import cautions, row_of
from rlcli.experiments.curves import chart_of
from rlcli.experiments.figures import draw_chart
from rlcli.experiments.final import Final
from rlcli.experiments.results import gather
from rlcli.experiments.statistics import estimate, interquartile_mean
from rlcli.runs import folder
from rlcli.runs.table import read_columns


def logged(path, scores, agent="dqn", state="finished", **settings):
    """A run whose epochs are 100 steps and 30 seconds long."""
    path.mkdir(parents=True)
    settings = settings_with(agent, **{"game": "Pong", "validation_episodes": 1} | settings)
    folder.create(path, settings, state=state, step=100 * len(scores))
    rows = (f"{100 * n},{score},{30 * n},\n" for n, score in enumerate(scores, 1))
    (path / "progress.csv").write_text("step,validation_reward,seconds,loss\n" + "".join(rows))
    return path


def rows_of(path, scores, target=None, protocols="aaaaaaaaaa"):
    configurations, _ = gather([path])
    runs = [run.folder for each in configurations for run in each.runs]
    finals = {
        r: Final(s, 300, p, "greedy", None)
        for r, s, p in zip(runs, scores, protocols, strict=False)
    }
    return [row_of(each, finals, target) for each in configurations]


def test_statistics_by_hand():
    assert interquartile_mean([100, 1, 2, 3, 4, 5, 6, -50]) == (2 + 3 + 4 + 5) / 4
    # Each end is drawn three times over in 1 of 27 resamples, which is more than 2.5%.
    assert estimate([1, 2, 6]) == (3, 1, 6)
    # Of 8 draws from half ones, 0.4% have no one, and 3.5% have at most one.
    assert estimate([0, 1] * 4) == (0.5, 1 / 8, 7 / 8)
    assert estimate([7]) == (7, None, None)


def test_a_row_by_hand(tmp_path):
    for seed, scores in enumerate([[0, 18, 3], [19, 0, 0], [0, 0, 17], [0, 0, 21]]):
        logged(tmp_path / str(seed), scores, seed=seed)
    (row,) = rows_of(tmp_path, [-20.7, 14.6, 14.6, 49.9], target=18)
    assert (row.mean.value, row.iqm.value) == pytest.approx((14.6, 14.6))
    assert row.human.value == pytest.approx((0 + 1 + 1 + 2) / 4)
    assert (row.reached, row.steps, row.minutes) == (3, 250, 1.25)  # of 100, 200, 300 and never
    (row,) = rows_of(tmp_path, [0] * 4, target=19)
    assert (row.reached, row.steps, row.minutes) == (2, None, None)


def test_cautions(tmp_path):
    for seed in range(5):
        for gamma in (0.5, 0.9):
            logged(tmp_path / f"{gamma}/{seed}", [0], seed=seed, gamma=gamma)
    assert not list(cautions(rows_of(tmp_path, range(10))))
    (note,) = cautions(rows_of(tmp_path, [0, 1, 2, 3, 4, 1, 2, 3, 4, 5]))
    assert "cannot tell dqn gamma=0.9 from dqn gamma=0.5" in note
    (note,) = cautions(rows_of(tmp_path, range(10), protocols="aaaaabbbbb"))
    assert note == "Protocols differ on Pong:\n  dqn gamma=0.5: a.\n  dqn gamma=0.9: b."
    (note,) = cautions(rows_of(tmp_path / "0.5/0", [1]))
    assert note.startswith("Too few seeds")


def test_a_caution_tells_apart_two_protocols_of_one_game(tmp_path):
    for number, game in enumerate(["Pong", "ALE/Pong-v5"]):
        logged(tmp_path / str(number), [0], game=game)
    *_, note = cautions(rows_of(tmp_path, [1, 2], protocols="ab"))
    assert note.endswith("dqn on ALE/Pong-v5: a.\n  dqn on Pong: b.")


def test_the_table_fits_a_plain_terminal(tmp_path, monkeypatch, capsys):
    for seed in range(3):
        for rate in (1e-5, 1e-3):
            logged(tmp_path / f"{rate}/{seed}", [0, 20], seed=seed, learning_rate=rate)
    monkeypatch.setattr(comparing, "console", Console(width=80, markup=False))
    comparing._print_tables(rows_of(tmp_path, [326.4, 430.1, 469.9] * 2, target=18))
    shown = capsys.readouterr().out
    assert "learning_rate=1e-05" in shown and "3 x 300" in shown
    assert shown.count("[326.4,") == shown.count("469.9]") == 4


def test_runs_are_sorted_into_configurations(tmp_path):
    logged(tmp_path / "a", [1, 2])
    logged(tmp_path / "a copy", [1])
    logged(tmp_path / "b", [1], seed=1, save_seconds=1, state="running")
    logged(tmp_path / "c", [1], game_args={"stack": 2})
    logged(tmp_path / "d", [1], preset="original", gamma=0.1)
    logged(tmp_path / "e", [1], "ppo")
    logged(tmp_path / "f", [], "a2c")
    configurations, notes = gather([tmp_path, tmp_path / "a"])
    assert {each.label: [run.folder.name for run in each.runs] for each in configurations} == {
        "dqn default stack=none": ["a", "b"],
        "dqn default stack=2": ["c"],
        "dqn original": ["d"],
        "ppo": ["e"],
    }
    assert ["repeats the seed" in notes[0], "not finished an" in notes[1]] == [True, True]
    assert notes[2].startswith("1 of 5 runs are unfinished")


def test_a_cut_off_table_never_gives_a_wrong_number(tmp_path):
    path, whole = tmp_path / "progress.csv", "step,a,b\r\n100,,25\r\n200,1.5,35\r\n"
    for end in range(whole.index("200"), len(whole) + 1):
        path.write_bytes(whole[:end].encode("utf-8-sig"))
        columns = read_columns(path, needed=["step"])
        assert columns["step"].tolist() in ([100], [100, 200])
        assert columns["b"][0] == 25 and not (columns["b"][1:] < 35).any()
    assert columns["b"].tolist() == [25, 35] and np.isnan(columns["a"][0])
    for text, cause in [("step;a\n1;2\n", "commas"), ("step,a\n1\n2,3\n", "row 1 ")]:
        path.write_text(text)
        with pytest.raises(UserError, match=cause):
            read_columns(path, needed=["step"])


def test_a_mean_curve_ends_with_the_shortest_seed(tmp_path):
    logged(tmp_path / "a", [0, 10, 20], game="$a_$")
    logged(tmp_path / "b", [4, 30], game="$a_$", seed=1)
    logged(tmp_path / "c", [1], game="Catch")
    chart, _ = chart_of(gather([tmp_path])[0], None, "minutes")
    (curve,) = chart.panels["$a_$"]
    assert np.array([curve.x, *curve.mean]).tolist() == [[0.5, 1], [2, 20], [0, 10], [4, 30]]
    for suffix, mark in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xm"}.items():
        draw_chart(chart, tmp_path / f"chart.{suffix}")
        assert (tmp_path / f"chart.{suffix}").read_bytes()[:4] == mark
    for column, cause in [("los", "Did you mean loss"), ("loss", "No run has a value")]:
        with pytest.raises(UserError, match=cause):
            chart_of(gather([tmp_path])[0], column, "steps")


def test_compare_scores_the_last_policy_as_test_does(home, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/best")
    before, play = contents(copy), ("--episodes", 3, "--max-steps", 200)
    tested = rlcli("test", "--checkpoint", copy / "checkpoints/last", *play, "--json", cwd=home)
    mean = json.loads(tested.stdout)["mean"]
    (row,) = json.loads(rlcli("compare", copy, *play, "--json", cwd=home).stdout)["configurations"]
    assert (row["mean"], row["mean_low"], row["runs"][0]["step"]) == (mean, None, 1200)
    assert row["human_normalised"] == pytest.approx((mean - 1.7) / (30.5 - 1.7))
    lines = rlcli("compare", copy, *play, "--format", "csv", cwd=home).stdout.splitlines()
    assert [float(row["mean"]) for row in csv.DictReader(lines)] == [mean]
    assert contents(copy) == before


def test_plot_in_the_terminal(home, run):
    shown = rlcli("plot", "runs", "--column", "length", cwd=home).stdout
    assert "Breakout: length over steps" in shown and "••• dddqn (1 seed)" in shown


def test_inspect_writes_what_the_network_computes(home, run, tmp_path):
    picture, npz = tmp_path / "new/inside.png", tmp_path / "inside.npz"
    shown = rlcli("inspect", "--out", picture, "--npz", npz, "--step", 0, cwd=home).stdout
    assert all(word in shown for word in ("Breakout", "replay_size 800", "torso.convolution_0"))
    assert Image.open(picture).width > 1000
    arrays, policy = np.load(npz), api.load(run)
    assert arrays["torso.convolution_0.filters"].shape == (4, 4, 8, 8)
    assert arrays["torso.convolution_0.activations"].shape == (4, 4, 4)
    hidden, output = (arrays[f"value.{name}.activations"] for name in ("hidden_0", "output"))
    assert output == pytest.approx(
        arrays["value.output.kernel"] @ hidden + arrays["value.output.bias"], abs=1e-5
    )
    saved = policy.weights.network["value"]["output"]["kernel"]
    assert np.array_equal(arrays["value.output.kernel"], saved)
