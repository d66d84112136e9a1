"""`compare`, `plot` and `inspect`."""

import csv
import json
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from PIL import Image
from rich.console import Console

import rlcli as api
from helpers import contents, in_terminal, rlcli
from probes import settings_with
from rlcli import UserError
from rlcli.analysis.comparison import FinalScore, aggregates, caveats, overrides_by_run, row_of
from rlcli.analysis.curves import chart_of
from rlcli.analysis.figures import draw_chart
from rlcli.analysis.results import find_configurations
from rlcli.analysis.statistics import estimate, interquartile_mean
from rlcli.cli.app import app
from rlcli.cli.views import comparing
from rlcli.evaluation.evaluation import Evaluation
from rlcli.rollout.episodes import Episode
from rlcli.runs import folder
from rlcli.runs.parts import Parts

TESTS = Path(__file__).parent


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Return a function that runs a command in this process, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])

    def command(*arguments):
        capsys.readouterr()
        assert not app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr()

    return command


@pytest.fixture(scope="module")
def trained_with_own_parts(tmp_path_factory):
    home = tmp_path_factory.mktemp("own")
    mine = shutil.copy(TESTS / "own_parts.py", home / "mine.py")
    api.train(
        f"{TESTS.parent}/examples/pqn.py:PQN",
        f"{mine}:Lamp",
        out=home / "run",
        wrappers=[f"{mine}:Bonus(5)"],
        torso=f"{mine}:Net",
        game_args={"pay": 0},
        **{"hidden": [4], "envs": 2, "rollout_steps": 8, "batch_size": 16},
        **{"steps": 32, "epoch_steps": 16, "validation_episodes": 1},
    )
    return home / "run"


@pytest.fixture
def own(trained_with_own_parts, tmp_path):
    """A copy of a run with a user's agent, game, wrapper and torso. Its every score is 20."""
    return shutil.copytree(trained_with_own_parts, tmp_path / "runs/own")


@pytest.fixture
def released(tmp_path):
    """The folder of the runs of format 1."""
    shutil.unpack_archive(TESTS / "stored/format-1.zip", tmp_path / "released")
    return tmp_path / "released"


def store(run, **values):
    """Change settings wherever a run stores them, as a moved file or a stranger might."""
    config = run / "config.toml"
    config.write_text(tomli_w.dumps(tomllib.loads(config.read_text()) | values))
    for path in run.glob("checkpoints/*/policy.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"settings": record["settings"] | values}))


def logged(path, scores, agent="dqn", state="finished", **settings):
    """A run whose epochs are 100 steps and 30 seconds long."""
    path.mkdir(parents=True)
    settings = settings_with(agent, **{"game": "Pong", "validation_episodes": 1} | settings)
    folder.create(path, settings, state=state, step=100 * len(scores))
    rows = (f"{100 * n},{score},{30 * n},\n" for n, score in enumerate(scores, 1))
    (path / "progress.csv").write_text("step,validation_reward,seconds,loss\n" + "".join(rows))
    return path


def rows_of(path, scores, target=None, protocols="a" * 12):
    configurations, _ = find_configurations([path])
    runs = [run.folder for each in configurations for run in each.runs]
    finals = {
        r: FinalScore(s, 300, p, "greedy", None)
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


def three_games(path, seeds):
    """Log runs, and return a function from human-normalised scores to the games' own."""
    scales = {"Boxing": (0.1, 12.1), "Freeway": (0, 29.6), "Pong": (-20.7, 14.6)}
    for game, count in zip(scales, seeds, strict=True):
        for seed in range(count):
            logged(path / f"{game}/{seed}", [0], game=game, seed=seed)
    ends = np.repeat(list(scales.values()), seeds, axis=0)
    return lambda shares: ends[:, 0] + np.multiply(shares, ends[:, 1] - ends[:, 0])


def test_the_score_over_games_by_hand(tmp_path):
    scores = three_games(tmp_path, seeds=(2, 2, 2))
    (overall,) = aggregates(rows_of(tmp_path, scores([0, 0.2, 0.4, 1, 2, 9])))
    assert (overall.games, overall.seeds) == (["Boxing", "Freeway", "Pong"], [2, 2, 2])
    # Freeway is always the middle game, and each of its seeds is drawn twice in 1 of 4 resamples.
    assert overall.median == pytest.approx((0.7, 0.4, 1))
    assert overall.iqm.value == pytest.approx((0.2 + 0.4 + 1 + 2) / 4)
    assert overall.iqm.low < overall.iqm.value < overall.iqm.high


def test_every_seed_counts_and_every_game_weighs_the_same(tmp_path):
    scores = three_games(tmp_path, seeds=(2, 8, 2))
    (overall,) = aggregates(rows_of(tmp_path, scores([-1, -1, *[0] * 4, *[1] * 4, 5, 5])))
    assert overall.seeds == [2, 8, 2]
    # Freeway is the middle game. Of its 8 draws, 0.4% have no one, and 3.5% have at most one.
    assert overall.median == pytest.approx((4 / 8, 1 / 8, 7 / 8))
    # In 24ths, each game weighs 8, and 6 go at each end: 2 of -1, Freeway's 8 and 2 of 5 remain.
    assert overall.iqm == pytest.approx([(-2 + ones + 10) / 12 for ones in (4, 1, 7)])


def test_a_game_with_one_seed_takes_none_from_the_others(tmp_path):
    scores = three_games(tmp_path, seeds=(1, 3, 1))
    (overall,) = aggregates(rows_of(tmp_path, scores([0, 1, 2, 6, 10])))
    # The games are drawn too, and each is the middle one in 7 of 27 resamples or more.
    assert overall.median == pytest.approx((3, 0, 10))
    assert overall.iqm.value == pytest.approx((0 + 1 + 2 + 6 + 10) / 5)  # of 0 0 0 1 2 6 10 10 10


def test_with_one_seed_the_games_are_resampled_and_protocols_stay_apart(tmp_path):
    scores = three_games(tmp_path, seeds=(1, 1, 1))([0.1, 0.5, 3])
    (overall,) = aggregates(rows_of(tmp_path, scores))
    assert overall.median == pytest.approx((0.5, 0.1, 3))
    (overall,) = aggregates(rows_of(tmp_path, scores, protocols="aab"))
    assert (overall.games, overall.protocol) == (["Boxing", "Freeway"], "a")


@pytest.mark.parametrize("form", ["table", "markdown", "json"])
def test_compare_prints_the_score_over_games(tmp_path, command, monkeypatch, form):
    scores = iter(three_games(tmp_path, seeds=(1, 1, 1))([0.125, 0.25, 3]))
    monkeypatch.setattr(
        comparing, "final_score", lambda *_: FinalScore(next(scores), 100, "a", "greedy", None)
    )
    monkeypatch.setattr(comparing, "check_together", lambda *_: None)
    shown = command("compare", tmp_path, "--format", form).out
    if form == "json":
        (overall,) = json.loads(shown)["over_games"]
        assert (overall["median"], overall["iqm"]) == pytest.approx((0.25, 1.125))
        assert (overall["seeds"], overall["seeds_by_game"]) == (1, [1, 1, 1])
    else:
        assert "0.25" in shown.split("median")[1]
        assert "[0.125, 3" in shown


def test_caveats(tmp_path):
    for seed in range(5):
        for gamma in (0.5, 0.9):
            logged(tmp_path / f"{gamma}/{seed}", [0], seed=seed, gamma=gamma)
    assert not list(caveats(rows_of(tmp_path, range(10))))
    (note,) = caveats(rows_of(tmp_path, [0, 1, 2, 3, 4, 1, 2, 3, 4, 5]))
    assert "cannot tell dqn gamma=0.9 from dqn gamma=0.5" in note
    (note,) = caveats(rows_of(tmp_path, range(10), protocols="aaaaabbbbb"))
    assert note == "Protocols differ on Pong:\n  dqn gamma=0.5: a.\n  dqn gamma=0.9: b."
    (note,) = caveats(rows_of(tmp_path / "0.5/0", [1]))
    assert note.startswith("Too few seeds")


def test_a_caveat_tells_apart_two_protocols_of_one_game(tmp_path):
    for number, game in enumerate(["Pong", "ALE/Pong-v5"]):
        logged(tmp_path / str(number), [0], game=game)
    *_, note = caveats(rows_of(tmp_path, [1, 2], protocols="ab"))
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
    configurations, notes = find_configurations([tmp_path, tmp_path / "a"])
    assert {each.label: [run.folder.name for run in each.runs] for each in configurations} == {
        "dqn default stack=none": ["a", "b"],
        "dqn default stack=2": ["c"],
        "dqn original": ["d"],
        "ppo": ["e"],
    }
    assert ["repeats the seed" in notes[0], "not finished an" in notes[1]] == [True, True]
    assert notes[2].startswith("1 of 5 runs are unfinished")


@pytest.mark.parametrize(
    ("state", "minutes"),
    [("finished", [0.5, 1]), ("interrupted", [0.5, 1]), ("running", [0.5]), ("failed", [0.5])],
)
def test_a_last_cell_with_no_line_end_counts_unless_it_may_be_torn(tmp_path, state, minutes):
    run = logged(tmp_path / "a", [1, 2], state=state)
    (run / "progress.csv").write_text("step,validation_reward,seconds\n100,1,30\n200,2,60")
    chart, _ = chart_of(find_configurations([run])[0], None, "minutes")
    assert chart.panels["Pong"][0].x.tolist() == minutes


def test_logs_that_a_spreadsheet_saved_give_the_same_row_and_curves(tmp_path):
    run = logged(tmp_path / "a", [0, 0])
    (run / "progress.csv").write_text(
        "My run;;;\nNote;STEP;SECONDS;Validation Reward\ngood;200;90;18,5\n;100;30;NA"
    )
    (run / "episodes.csv").write_text("sep=\t\nStep\tReturn\n50\t1,5\n100\t2,5\n150\t-7")
    (row,) = rows_of(run, [0], target=18.5)
    assert (row.steps, row.minutes) == (200, 1.5)
    for column, means in {"validation_reward": [18.5], "return": [2, -7]}.items():
        chart, _ = chart_of([row.configuration], column, "steps")
        assert chart.panels["Pong"][0].mean.value.tolist() == means


@pytest.mark.slow
def test_a_mean_curve_ends_with_the_shortest_seed(tmp_path):
    logged(tmp_path / "a", [0, 10, 20], game="$a_$")
    logged(tmp_path / "b", [4, 30], game="$a_$", seed=1)
    logged(tmp_path / "c", [1], game="Catch")
    chart, _ = chart_of(find_configurations([tmp_path])[0], None, "minutes")
    (curve,) = chart.panels["$a_$"]
    assert np.array([curve.x, *curve.mean]).tolist() == [[0.5, 1], [2, 20], [0, 10], [4, 30]]
    for suffix, mark in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xm"}.items():
        draw_chart(chart, tmp_path / f"chart.{suffix}")
        assert (tmp_path / f"chart.{suffix}").read_bytes()[:4] == mark
    for column, cause in [("los", "Did you mean loss"), ("loss", "No run has a value")]:
        with pytest.raises(UserError, match=cause):
            chart_of(find_configurations([tmp_path])[0], column, "steps")


@pytest.mark.slow
def test_compare_scores_the_last_policy_as_test_does(home, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/best")
    before, play = contents(copy), ("--episodes", 3, "--max-steps", 200)
    tested = rlcli("test", "--checkpoint", copy / "checkpoints/last", *play, "--json", cwd=home)
    mean = json.loads(tested.stdout)["mean"]
    (row,) = json.loads(rlcli("compare", copy, *play, "--json", cwd=home).stdout)["configurations"]
    assert (row["mean"], row["mean_low"], row["runs"][0]["step"]) == (mean, None, 1200)
    assert row["human_normalised"] == pytest.approx((mean - 1.7) / (30.5 - 1.7))
    assert "3/3" in in_terminal("compare", str(copy), *map(str, play), cwd=home)
    lines = rlcli("compare", copy, *play, "--format", "csv", cwd=home).stdout.splitlines()
    assert [float(row["mean"]) for row in csv.DictReader(lines)] == [mean]
    assert contents(copy) == before


@pytest.mark.slow
def test_plot_in_the_terminal(home, run):
    shown = rlcli("plot", "runs", "--column", "length", cwd=home).stdout
    assert "Breakout: length over steps" in shown and "••• dddqn (1 seed)" in shown


@pytest.mark.slow
def test_inspect_writes_what_the_network_computes(home, run, tmp_path):
    picture, npz = tmp_path / "new/inside.png", tmp_path / "inside.npz"
    shown = rlcli("inspect", "--out", picture, "--npz", npz, "--step", 0, cwd=home).stdout
    assert all(word in shown for word in ("Breakout", "replay_size 800", "torso.convolution_0"))
    assert Image.open(picture).width > 1000
    arrays, policy = np.load(npz), api.load(run)
    assert arrays["torso.convolution_0.filters"].shape == (4, 4, 8, 8)
    assert arrays["torso.convolution_0.activations"].shape == (4, 4, 4)
    hidden, output = (arrays[f"{name}.activations"] for name in ("hidden_0", "value.output"))
    assert output == pytest.approx(
        arrays["value.output.kernel"] @ hidden + arrays["value.output.bias"], abs=1e-5
    )
    saved = policy.weights.params["value"]["output"]["kernel"]
    assert np.array_equal(arrays["value.output.kernel"], saved)


def test_a_users_parts_have_the_shortest_labels_that_tell_them_apart(tmp_path):
    torsos = [None, "/a/n.py:Net", "/b/n.py:Net", "/b/m.py:Net", "/b/n.py:Net(width=2)"]
    for number, torso in enumerate(torsos):
        logged(tmp_path / str(number), [1], game="/a (1)/maze.py:Pong", torso=torso)
    rows = rows_of(tmp_path, range(5))
    assert {(row.configuration.game, row.human) for row in rows} == {("Pong", None)}
    assert {row.configuration.label.removeprefix("dqn torso=") for row in rows} == {
        *("none", "/a/n.py:Net", "/b/n.py:Net", "m.py:Net", "Net(width=2)")
    }


def test_a_part_that_is_named_again_goes_to_the_runs_that_it_means(tmp_path):
    logged(tmp_path / "plain", [1], game_args={"noops": 1})
    logged(tmp_path / "small", [1], torso="/old/n.py:Small", game="<lambda>")
    logged(tmp_path / "large", [1], torso="/old/n.py:Large")
    runs = [run for each in find_configurations([tmp_path])[0] for run in each.runs]
    given = Parts(game="m.py:Maze", torso="new.py:Large", game_args={"noops": 2})
    assert {run.name: parts for run, parts in overrides_by_run(runs, given).items()} == {
        "plain": Parts(game_args={"noops": 2}),
        "small": Parts(game="m.py:Maze"),
        "large": Parts(torso="new.py:Large"),
    }
    for given in (Parts(torso="n.py:Other"), Parts(agent="a.py:A"), Parts(game_args={"x": 1})):
        with pytest.raises(UserError, match=r"Cannot tell which runs|No run has"):
            overrides_by_run(runs, given)


@pytest.mark.slow
def test_compare_and_plot_mix_a_users_parts_with_format_1(command, own, released, tmp_path):
    old, mine = released / "pendulum-ppo", shutil.copy(TESTS / "own_parts.py", "moved.py")
    gone = "/gone/mine.py"
    store(own, agent=f"{gone}:PQN", game=f"{gone}:Lamp", torso=f"{gone}:Net")
    store(own, wrappers=[f"{gone}:Bonus(5)"])
    shown = command("plot", own, old)
    assert "Lamp: validation reward" in shown.out and "Pendulum-v1: validation" in shown.out
    shown = command("plot", own, old, "--column", "gradient_norm")
    assert "PQN (1 seed)" in shown.out and "ppo on Pendulum-v1 is left out" in shown.err

    with pytest.raises(UserError, match=r"(?s)runs/own.*--agent"):
        command("compare", own, old)
    again = [
        *("--agent", f"{TESTS.parent}/examples/pqn.py:PQN", "--game", f"{mine}:make_lamp"),
        *("--wrapper", f"{mine}:Bonus(5)", "--torso", f"{mine}:Net"),
    ]
    shown = command("compare", own, old, "--episodes", 2, "--json", *again)
    rows = json.loads(shown.out)["configurations"]
    assert [(row["configuration"], row["game"], row["mean"]) for row in rows] == [
        ("PQN", f"{gone}:Lamp", 0),
        ("ppo", "Pendulum-v1", api.test(old / "checkpoints/last", episodes=2)["mean"]),
    ]
    assert "at step 3 of" in command("inspect", "--checkpoint", own, *again).out


@pytest.mark.slow
def test_compare_never_gives_the_score_of_other_code(command, released, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(released.parent / "cache"))
    for score in (1, 2):
        episodes = [Episode(score, 1, False, {})]
        monkeypatch.setattr(Evaluation, "episodes", lambda *_, episodes=episodes: episodes)
        shown = command("compare", released / "pong-dddqn", "--json")
        assert json.loads(shown.out)["configurations"][0]["mean"] == score


@pytest.mark.slow
def test_inspect_shows_a_users_layers(command, own):
    flags = "--npz", "a.npz", "--out", "a.png", "--step", 2
    shown = command("inspect", "--checkpoint", own, *flags).out
    names = ["torso.Conv_0", "torso.BatchNorm_0", "Dense_0", "LayerNorm_0", "Dense_1"]
    assert [word for word in shown.split() if word in names] == names
    assert f"{(27 + 1) * 2 + 2 * 2 + (96 + 1) * 4 + 2 * 4 + (4 + 1) * 2} parameters" in shown
    arrays = np.load("a.npz")
    image, filters = arrays["input.torso"], arrays["torso.Conv_0.filters"]
    assert image.shape == (3, 8, 10) and image[:, :, 2].all() and image.sum() == pytest.approx(24)
    maps = arrays["torso.Conv_0.activations"]
    by_hand = (filters * image[None, :, 0:3, 1:4]).sum(axis=(1, 2, 3)) + arrays["torso.Conv_0.bias"]
    assert maps.shape == (2, 6, 8) and maps[:, 0, 1] == pytest.approx(by_hand, abs=1e-5)
    mean, var, scale, bias = (
        arrays[f"torso.BatchNorm_0.{part}"][:, None, None]
        for part in ("mean", "var", "scale", "bias")
    )
    assert mean.any() and arrays["torso.BatchNorm_0.activations"] == pytest.approx(
        (maps - mean) / np.sqrt(var + 1e-5) * scale + bias, abs=1e-4
    )


@pytest.mark.slow
def test_inspect_lists_the_layers_without_the_game(command, own):
    store(own, game="/gone/mine.py:Lamp")
    shown = command("inspect", "--checkpoint", own, "--npz", "a.npz", "--out", "a.png")
    assert "torso.BatchNorm_0" in shown.out and "activations" not in shown.out.lower()
    assert "Activations need the game" in shown.err and "--game" in shown.err
    keys = list(np.load("a.npz"))
    assert "torso.Conv_0.filters" in keys and Path("a.png").exists()
    assert not any(key.startswith("input") or key.endswith("activations") for key in keys)
    with pytest.raises(UserError, match="no file"):
        command("inspect", "--checkpoint", own, "--game", "typo.py:Lamp")


@pytest.mark.slow
def test_inspect_keeps_the_released_keys_of_an_lstm_and_a_gaussian(command, released):
    expected = {
        "cartpole-a3c": {"input.torso", "actor.lstm.activations", "actor.lstm.hf.bias"},
        "pendulum-ppo": {"actions.log_std", "actor.hidden_0.activations", "value.kernel"},
    }
    for name, keys in expected.items():
        command("inspect", "--checkpoint", released / name, "--npz", "a.npz", "--step", 1)
        assert keys <= set(np.load("a.npz"))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["agent", "game", "wrappers", "torso"])
@pytest.mark.parametrize(
    "name", ["{run}/code.py:Part", "runs.own.code:Part", "os:mkdir('executed')"]
)
def test_a_strangers_run_executes_nothing(command, own, key, name):
    (own / "code.py").write_text("open('executed', 'w').close()")
    name = name.format(run=own)
    store(own, **{key: [name] if key == "wrappers" else name})
    command("plot", own)
    with pytest.raises(UserError, match="If you trust it"):
        command("compare", own)
    if key in ("game", "wrappers"):
        assert "If you trust it" in command("inspect", "--checkpoint", own).err
    else:
        with pytest.raises(UserError, match="If you trust it"):
            command("inspect", "--checkpoint", own)
    assert not Path("executed").exists()


@pytest.mark.slow
def test_compare_imports_nothing_from_another_of_its_runs_and_plot_nothing_at_all(command, own):
    other = logged(own.parent / "other", [1])
    (other / "code.py").write_text("open('executed', 'w').close()")
    store(own, torso=f"{other}/code.py:Net")
    command("plot", own)
    with pytest.raises(UserError, match="inside the run's own folder"):
        command("compare", "runs")
    assert not Path("executed").exists()
