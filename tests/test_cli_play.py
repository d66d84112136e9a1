"""`rlcli test` and `rlcli display`, as real processes."""

import json
from statistics import fmean, pstdev

import imageio_ffmpeg
import pytest
from PIL import Image

from helpers import ENVIRONMENT, contents, in_terminal, read_csv, rlcli
from in_process import cli

pytestmark = pytest.mark.slow
RANDOM = ("--epsilon", "1", "--episodes", "3")


@pytest.fixture(scope="module")
def report(run, home):
    process = rlcli("test", *RANDOM, "--json", cwd=home)
    assert "Playing" not in process.stderr
    assert run.name in process.stderr  # the newest run is used, and named
    return json.loads(process.stdout)


def test_json(report):
    returns = report["returns"]
    assert report == {
        **{"game": "Breakout", "agent": "dddqn", "step": report["step"], "episodes": 3},
        **{"returns": returns, "lengths": report["lengths"], "truncated": 0, "cut_off": 0},
        **{
            "mean": fmean(returns),
            "std": pstdev(returns),
            "min": min(returns),
            "max": max(returns),
        },
        "metrics": {"points_won": fmean(returns), "points_lost": 0, "lives_lost": 5},
    }
    assert len(returns) == len(set(report["lengths"])) == 3


def test_another_seed_plays_other_episodes(report, home):
    other = json.loads(rlcli("test", *RANDOM, "--seed", "1", "--json", cwd=home).stdout)
    assert other["lengths"] != report["lengths"]


def test_a_table_and_a_video_of_episodes_that_are_cut_off(run, tmp_path):
    options = ["--episodes", "2", "--max-steps", "15", "--greedy", "--video", "new/a [1]: b.mp4"]
    options += ["--game-arg", "sticky_actions=0.5", "--checkpoint", run / "checkpoints/last"]
    shown = rlcli("test", *options, cwd=tmp_path).stdout
    for part in ("step 1,200", "greedy", "sticky actions 0.5", "2 of 2 episodes were cut off"):
        assert part in shown
    rows = [line.split() for line in shown.splitlines()]
    assert {"1", "2", "mean", "std", "min", "max"} <= {row[0] for row in rows if row}
    frames = imageio_ffmpeg.read_frames(tmp_path / "new/a [1]: b.mp4")
    assert next(frames)["fps"] == 15
    assert sum(1 for _ in frames) == 30


def test_a_video_shows_the_episodes_of_test(report, run, tmp_path):
    short = ["test", "--checkpoint", run, *RANDOM, "--max-steps", min(report["lengths"]) + 1]
    filmed = json.loads(cli(*short, "--json", "--video", tmp_path / "a.mp4"))
    assert filmed == json.loads(cli(*short, "--json"))
    assert filmed["truncated"] == 2


def test_a_terminal_shows_a_bar_while_the_episodes_are_played(run, home):
    shown = in_terminal("test", "--episodes", "9", "--max-steps", "5", cwd=home)
    assert "Playing" in shown and "9/9" in shown


def test_display_plays_the_episodes_of_test_and_logs_them(report, run, tmp_path):
    options = ["--checkpoint", run, "--log", "é.csv", "--best-frame", "best.png"]
    shown = rlcli("display", *RANDOM, *options, cwd=tmp_path).stdout
    rows = read_csv(tmp_path / "é.csv")
    assert [int(row["steps"]) for row in rows] == report["lengths"]
    assert [float(row["reward"]) for row in rows] == report["returns"]
    for row in rows:
        assert float(row["reward_per_step"]) == pytest.approx(
            int(row["reward"]) / int(row["steps"])
        )
        assert f"episode {row['episode']}: steps {row['steps']}, reward {row['reward']}, " in shown
    assert "\x1b" not in shown
    assert Image.open(tmp_path / "best.png").size == (320, 420)


def test_every_decision_a_gif_and_a_log_that_a_spreadsheet_saved(run, tmp_path):
    header = "episode,steps,reward,reward_per_step,points_won,points_lost,lives_lost,truncated"
    (tmp_path / "log.csv").write_bytes(f"\ufeff{header}\r\n1,9,0,0,0,0,0,1".encode())
    options = ["--checkpoint", run, "--episodes", "1", "--max-steps", "12", "--log-level", "step"]
    shown = rlcli("display", *options, "--video", "a.gif", "--log", "log.csv", cwd=tmp_path).stdout
    decisions = [line for line in shown.splitlines() if line.startswith("step ")]
    assert len(decisions) == Image.open(tmp_path / "a.gif").n_frames == 12
    assert all(word in decisions[0] for word in ("action", "value", "NOOP", "LEFT"))
    assert [row["steps"] for row in read_csv(tmp_path / "log.csv")] == ["9", "12"]


def test_with_no_screen_the_game_is_drawn_in_the_terminal(run, home):
    shown = in_terminal("display", "--episodes", "1", "--max-steps", "5", cwd=home)
    assert "38;2;200;72;72" in shown  # the red of the top bricks
    assert all(part in shown for part in ("▀", "state value", "FIRE", "episode 1: steps 5"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["test", "--episodes", "0"], "episodes = 0"),
        (["test", "--epsilon", "nan"], "epsilon = nan"),
        (["display", "--fps", "0"], "fps = 0"),
        (["test", "--sample"], "cannot --sample"),
        (["test", "--game-arg", "stack=2"], "(4, 32, 32)"),
        (["test", "--video", "a.avi"], ".mp4 or .gif"),
        (["display", "--video", "a.gif", "--log", "notes.csv"], "does not begin with the columns"),
        (["display", "--log", "new.csv", "--best-frame", "notes.csv/a.png"], "is not a folder"),
    ],
)
def test_a_refusal_changes_nothing(run, tmp_path, arguments, message):
    (tmp_path / "notes.csv").write_text("mine\n")
    before = contents(tmp_path)
    process = rlcli(*arguments, "--checkpoint", run, cwd=tmp_path, status=2)
    assert message in process.stderr
    assert (process.stdout, contents(tmp_path)) == ("", before)


def test_a_game_that_draws_with_sdl_is_quiet_on_a_server(tmp_path, monkeypatch):
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"):
        monkeypatch.delitem(ENVIRONMENT, name, raising=False)
    rlcli("train", "a2c", "--game", "CartPole-v1", "--no-compiled", "--steps", 64, cwd=tmp_path)
    for command in ("display", "test"):
        video = ("--video", f"{command}.gif")
        shown = rlcli(command, "--episodes", 1, "--max-steps", 3, *video, cwd=tmp_path)
        assert shown.stderr == ""


def test_nothing_is_played_without_a_checkpoint(tmp_path):
    assert "There is no run under ./runs" in rlcli("display", cwd=tmp_path, status=2).stderr
