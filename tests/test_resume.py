"""A run that is stopped and resumed ends as one that was left alone."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing
from itertools import count
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcli as api
from helpers import COMMAND, ENVIRONMENT, contents, read_csv, rlcli
from in_process import SHORT as TINY
from in_process import working_in
from kills import ALU, ending, trial
from probes import Outcome, ProbeEnv, register
from rlcli import UserError
from rlcli.games.lookup import find_game
from rlcli.runs import folder, parts, states
from rlcli.system import process
from rlcli.system.signals import stop_on_signal
from rlcli.training.events import Epoch, Progress, Validating
from rlcli.training.resuming import resumption
from rlcli.training.run import NewRun

pytestmark = pytest.mark.slow
SHORT = {"steps": 1536, "epoch_steps": 512, "envs": 4, "validation_episodes": 1, "hidden": [8]}
REPLAY = {"warmup_steps": 100, "replay_size": 600, "priority_exponent": 0.5}
CONTROL = {"game": "Pendulum-v1", "warmup_steps": 100, "replay_size": 600, "batch_size": 8}
HOST = SHORT | {"game": "CartPole-v1", "compiled": False}
STATE = "checkpoints/state-1/state.json"


def stop_at(step, out, agent, settings, kind=Progress, seeds=None):
    """Train, and press Ctrl-C at the first such event from that step on."""
    pressed = False
    for events in NewRun.of(agent, settings, out=out, seeds=seeds).events():
        event = next(iter(events.values()))
        if isinstance(event, kind) and event.step >= step and not pressed:
            pressed = True
            signal.raise_signal(signal.SIGINT)
    assert event.interrupted_by


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A run that was interrupted in its second epoch, and how it would have ended."""
    home = tmp_path_factory.mktemp("stopped")
    stop_at(700, home / "run", "dqn", HOST | REPLAY)
    return home / "run", ending(api.train("dqn", out=home / "alone", **HOST | REPLAY))


@pytest.fixture
def copy(stopped, tmp_path):
    return shutil.copytree(stopped[0], tmp_path / "moved [é]")


@pytest.mark.parametrize(
    ("agent", "settings", "kind", "seeds"),
    [
        ("a3c", HOST | {"network": "lstm", "lstm_size": 4}, Validating, None),
        ("pg", HOST | {"update_episodes": 2}, Progress, 2),
        ("ppo", HOST | {"game": "Pendulum-v1", "rollout_steps": 32}, Progress, None),
        ("sac", HOST | CONTROL | {"noise_correlation": 0.5}, Progress, None),
        ("td3", SHORT | CONTROL, Progress, None),
        ("dddqn", SHORT | REPLAY | {"game": "Catch"}, Progress, 2),
    ],
)
def test_an_interrupted_run_ends_the_same(agent, settings, kind, seeds, tmp_path):
    stop_at(700, tmp_path / "run", agent, settings, kind, seeds)
    named = tmp_path / ("run/seed-0" if seeds else "run")
    assert folder.record(named)["state"] == "interrupted"
    assert api.resume(named) == tmp_path / "run"
    alone = api.train(agent, out=tmp_path / "alone", seeds=seeds, **settings)
    assert ending(tmp_path / "run") == ending(alone)


def test_synthesis_ends_the_same_without_its_design(tmp_path):
    design = shutil.copy(ALU, tmp_path)
    args = {"design": design, "length": 5, "polish_seconds": 0, "pace": False}
    settings = {"game": "Synthesis", "steps": 128, "game_args": args}
    alone = api.train("a2c", out=tmp_path / "alone", **settings)
    stop_at(48, tmp_path / "run", "a2c", settings)
    os.remove(design)  # noqa: PTH107
    assert ending(api.resume(tmp_path / "run")) == ending(alone)


def test_killed_runs_end_the_same(tmp_path):
    case = "a2c --game CartPole-v1 --no-compiled --steps 40000"
    counts = trial(case, 3, 0, tmp_path)
    assert counts["identical"] == 1 and counts["kills"] >= 2


def test_a_moved_run_resumes_and_then_extends(copy, stopped):
    rows = copy / "episodes.csv"  # as an editor and a kill might leave it
    rows.write_text(rows.read_text() + "999,1", "utf-8")
    shown = rlcli("resume", copy, cwd=copy.parent).stdout
    assert "Resumed at step 704." in shown and "Finished at step 1,536" in shown
    assert ending(copy) == stopped[1]
    before = contents(copy)
    assert "has finished" in rlcli("resume", copy, cwd=copy.parent).stdout
    with pytest.raises(UserError, match="has played 1,536 steps"):
        api.resume(copy, steps=1000)
    assert contents(copy) == before
    api.resume(copy, steps=2048)
    assert [row["step"] for row in read_csv(copy / "progress.csv")] == [
        "512",
        "1024",
        "1536",
        "2048",
    ]
    assert parts.settings_of(copy).steps == 2048
    assert len(list(copy.glob("checkpoints/state-*"))) == 1


def test_a_run_that_reached_its_score_can_be_extended(tmp_path):
    api.train("a2c", out=tmp_path, **HOST, stop_at=1)
    assert folder.record(api.resume(tmp_path))["step"] == 512
    assert folder.record(api.resume(tmp_path, steps=1536))["step"] == 1536


def test_a_run_that_reached_its_score_is_finished_only_once_it_is_saved(tmp_path):
    with closing(NewRun.of("a2c", HOST | {"stop_at": 1}, out=tmp_path).events()) as training:
        next(events for events in training if isinstance(events[0], Epoch))
    assert folder.record(tmp_path)["state"] == "interrupted"
    assert folder.record(api.resume(tmp_path))["saved_step"] == 512


def test_a_run_that_has_not_begun_keeps_its_score_to_stop_at(tmp_path):
    with folder.locked(tmp_path):
        folder.claim(tmp_path, NewRun.of("a2c", HOST | {"stop_at": 1}).config.settings, None)
    assert folder.record(api.resume(tmp_path, steps=2048))["step"] == 512


def test_a_second_sigterm_does_not_cut_the_save_short():
    usual = signal.getsignal(signal.SIGINT)
    with stop_on_signal() as stop:
        signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        assert stop.cause == signal.SIGTERM and signal.getsignal(signal.SIGINT) == usual


def test_a_game_that_does_not_replay_goes_on_and_says_so(tmp_path):
    ticks = count()
    game = register(lambda: ProbeEnv(lambda s, _: Outcome(s + 1, next(ticks) % 997, s == 49)))
    stop_at(700, tmp_path, "dqn", HOST | REPLAY | {"game": game})
    record = folder.record(api.resume(tmp_path))
    assert (record["state"], record["exact"]) == ("finished", False)
    episodes = read_csv(tmp_path / "episodes.csv")
    assert {row["length"] for row in episodes} == {"50"}
    assert sorted({int(row["step"]) for row in episodes}) == [200, 400, 600, 908, 1108, 1308, 1508]


def ages(log):
    return [log.now - each.step for each in log.seeded]


@given(st.integers(0, 2**31 - 1), st.integers(0, 80), st.sampled_from([0, 25]))
def test_an_action_log_restores_its_environments(seed, steps, period):
    game, random = find_game("CartPole-v1").make({}), np.random.default_rng(seed)
    first, second = game.make_envs(3, 0), game.make_envs(3, 0)
    first.period = second.period = period

    def play(envs, rows):
        for actions in rows:
            step = envs.step(actions)
            yield envs.reset(step.terminated) if step.terminated.any() else step.observation

    start = first.reset(np.ones(3, bool), [seed, 1, 2])
    *_, seen = start, *play(first, random.integers(2, size=(steps, 3)))
    np.testing.assert_equal(second.restore(json.loads(json.dumps(first.snapshot()))), seen)
    later = random.integers(2, size=(60, 3))
    np.testing.assert_equal(list(play(second, later)), list(play(first, later)))
    first.mark()
    assert len(first.actions) == max(ages(first))


def test_an_action_log_restores_atari_with_sticky_actions():
    game, random = find_game("ALE/Breakout-v5").make({"frame_size": 32}), np.random.default_rng(0)
    with closing(game.make_envs(2, 0)) as first, closing(game.make_envs(2, 0)) as second:
        first.period = 300
        first.reset(np.ones(2, bool), [1, 2])
        for _ in range(700):
            step = first.step(random.integers(4, size=2))
            seen = first.reset(step.terminated) if step.terminated.any() else step.observation
        assert len(set(ages(first))) == 2 and max(ages(first)) < 700
        np.testing.assert_equal(second.restore(first.snapshot()), seen)


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (13,), (3, 2), (2, 7), (1, 2, 3, 2)])
def test_a_state_comes_back_whole_from_its_pieces(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(states, "PIECE_BYTES", 20)
    array = 1 + jnp.arange(np.prod(shape, dtype=int)).reshape(shape)
    states.save(tmp_path, states.Snapshot({"a/b": array, "c": np.ones(1, bool)}, {}))
    like = {"a/b": jnp.zeros_like(array), "c": np.zeros(1, bool)}
    loaded = states.SavedState.newest(tmp_path).load(like).arrays
    np.testing.assert_array_equal(loaded["a/b"], array)
    assert loaded["c"].all()


def largest_file(run):
    files = filter(os.path.isfile, run.glob("checkpoints/state-*/arrays/**/*"))
    return max(files, key=lambda path: path.stat().st_size * ("METADATA" not in path.name))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: largest_file(run).unlink(), "is damaged"),
        (lambda run: os.truncate(largest_file(run), 100), "is damaged"),
        (lambda run: os.truncate(run / STATE, 9), "is damaged"),
        (
            lambda run: edit(run / STATE, '"agent.key": ', '"agent.key": 1'),
            "not what was saved",
        ),
        (lambda run: edit(run / STATE, '"step": 704', '"step": 7040'), "not what was saved"),
        (lambda run: edit(run / STATE, '"epochs": 1', '"epochs": 0'), "not what was saved"),
        (lambda run: shutil.rmtree(run / "checkpoints/state-1"), "has no full state"),
        (lambda run: os.truncate(run / "episodes.csv", 30), "has lost some"),
        (lambda run: edit(run / "run.json", '"format": 3', '"format": 4'), "Upgrade rlcli"),
        (
            lambda run: edit(run / "config.toml", "replay_size = 600", "replay_size = 900"),
            "not fit",
        ),
        (lambda run: edit(run / "config.toml", "gamma = ", "gama = "), "config.toml is damaged"),
    ],
)
def test_damage_is_named_and_the_rest_stays_usable(copy, damage, message):
    damage(copy)
    before = contents(copy)
    with pytest.raises(UserError, match=message):
        api.resume(copy, steps=2048, callbacks=print)
    assert contents(copy) == before
    assert api.load(copy).game.name == "CartPole-v1"


def test_a_run_keeps_its_cores_and_its_rows_order(copy, stopped, monkeypatch):
    heading, *rows = (copy / "progress.csv").read_text().splitlines()
    (copy / "progress.csv").write_text("\r\n".join([heading, *reversed(rows)]), "utf-8-sig")
    monkeypatch.setattr(process, "cores", lambda: 64)
    with resumption(copy) as resumed:
        assert resumed.groups[0].cores == folder.record(copy)["cores"] < 64
    assert ending(api.resume(copy)) == stopped[1]


@pytest.mark.parametrize("key", ["device", "processor"])
def test_on_other_hardware_a_run_is_not_exact(copy, key):
    folder.update(copy, **{key: "another"})
    record = folder.record(api.resume(copy, steps=768, device="cpu"))
    assert (record["exact"], record["changed"]) == (False, [f"it began with {key} = another"])
    assert parts.settings_of(copy).device == "cpu"


@pytest.mark.parametrize(
    ("file", "old", "new", "change"),
    [
        ("rule.py", "(0, 1,", "(0, 2,", "rule.py was edited"),
        ("helper.py", "1", "2", "helper.py was edited"),
        ("log.py", "None", "False", "log.py was edited"),
        ("run/config.toml", "gamma = 0.9\n", "gamma = 0.5\n", "it began with gamma = 0.9"),
    ],
)
def test_an_edit_to_what_a_run_uses_makes_it_inexact(tmp_path, file, old, new, change):
    (tmp_path / "rule.py").write_text(
        "from probes import Outcome\ndef pay(state, action): return Outcome(0, 1, True)"
    )
    (tmp_path / "helper.py").write_text("PRICE = 1")
    (tmp_path / "log.py").write_text("def log(epoch): return None")
    (tmp_path / "priced.py").write_text(
        "from probes import ProbeEnv\nfrom rule import pay\nclass Mine(ProbeEnv):\n"
        "    def __init__(self):\n        import helper\n        super().__init__(pay)"
    )
    with working_in(tmp_path):
        api.train("a2c", "priced:Mine", out="run", callbacks=["log:log"], gamma=0.9, **TINY)
        assert folder.record(api.resume("run", steps=24))["exact"]
        edit(tmp_path / file, old, new)
        record = folder.record(api.resume("run", steps=32))
    assert (record["exact"], record["changed"]) == (False, [change])


def test_a_save_that_was_cut_short_loses_no_policy(copy, stopped):
    (copy / "checkpoints/best").rename(copy / "checkpoints/.best.old")
    for name in (".draft", ".best.new", ".state.new"):
        (copy / "checkpoints" / name).mkdir()
    assert isinstance(api.load(copy).make_env(), gymnasium.Env)
    assert ending(api.resume(copy)) == stopped[1]
    assert not list(copy.glob("checkpoints/.*"))


def test_a_run_in_use_refuses_a_second_writer_and_can_be_tested(copy):
    with folder.locked(copy):
        assert "is in use" in rlcli("resume", copy, cwd=copy.parent, status=2).stderr
        assert api.load(copy).game.name == "CartPole-v1"


def test_a_full_disk_keeps_the_old_state(copy, stopped):
    limited = ["sh", "-c", 'ulimit -f 16; exec "$@"', "sh"]  # no file may grow past 8 kB
    environment = ENVIRONMENT | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    ended = subprocess.run(
        [*limited, *COMMAND, "resume", copy],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert ended.returncode == 2, ended.stderr
    assert "File too large" in ended.stderr and len(ended.stderr.splitlines()) < 5, ended.stderr
    assert ending(api.resume(copy)) == stopped[1]


def test_a_seed_is_of_its_run_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seeds.json").touch()
    monkeypatch.chdir(tmp_path / "seed-0")
    assert folder.root_of(Path()) == tmp_path


def test_only_a_run_resumes(tmp_path):
    (tmp_path / "config.toml").write_text('agent = "dqn"\ngame = "CartPole-v1"')
    with pytest.raises(UserError, match="is not a run"):
        api.resume(tmp_path)
    assert len(contents(tmp_path)) == 1
