"""Signals, lost output and games that hang, with the command as a real process."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil
import pytest

import rlcli
from helpers import COMMAND, ENVIRONMENT
from in_process import SHORT
from probes import Outcome, Probe, ProbeEnv
from rlcli import UserError
from rlcli.rollout.random_play import RandomPlay
from rlcli.system.signals import give_up_after, stop_on_signal

GAME = """
import time, gymnasium
from pathlib import Path

class Sleepy(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if Path("hang").exists():
            Path("hung").touch()
            time.sleep(1000)
        return 0, 0, True, False, {}
"""
TRAIN = "train a2c --game sleepy.py:Sleepy --out run --steps 1e9 --epoch-steps 2000 --envs 2"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def record(folder):
    path = folder / "run/run.json"
    return json.loads(path.read_text()) if path.exists() else {}


@pytest.fixture
def start(tmp_path):
    (tmp_path / "sleepy.py").write_text(GAME)
    started = []

    def start(*flags, **streams):
        command = [*COMMAND, *TRAIN.split(), "--validation-episodes=0", *flags]
        process = subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, **streams)
        started.append(psutil.Process(process.pid))
        wait_until(lambda: record(tmp_path).get("step") or process.poll() is not None)
        started.extend(started[0].children())
        return process, started

    yield start
    for each in started:
        with suppress(psutil.NoSuchProcess):
            each.kill()


def is_saved(folder):
    return record(folder)["state"] == "interrupted" and record(folder)["saved_step"] > 0


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_that_would_kill_asks_to_stop_and_an_ignored_one_stays_so(number):
    usual = signal.signal(number, signal.SIG_DFL)
    try:
        with stop_on_signal() as stop:
            assert callable(signal.getsignal(number))
            signal.raise_signal(number)
        assert stop.cause == number
        signal.signal(number, signal.SIG_IGN)  # as nohup does
        with stop_on_signal() as stop:
            signal.raise_signal(number)
        assert not stop.is_set()
    finally:
        signal.signal(number, usual)


def default_hang_up():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup


@pytest.mark.slow
@pytest.mark.parametrize("output", [os.pipe, os.openpty], ids=["head", "terminal"])
def test_a_run_saves_when_its_output_goes_away(tmp_path, start, output):
    ours, theirs = output()
    process, _ = start(stdout=theirs, stderr=theirs, preexec_fn=default_hang_up)
    os.close(theirs), os.close(ours)
    assert process.wait(60) == 129 and is_saved(tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has that device")
def test_a_run_saves_when_its_output_has_no_room(tmp_path, start):
    (tmp_path / "fill.py").write_text(
        "import os\ndef fill(epoch): os.dup2(os.open('/dev/full', os.O_WRONLY), 1)"
    )
    process, _ = start("--callback=fill.py:fill", "--epoch-steps=64", stderr=subprocess.PIPE)
    assert b"No space left" in process.communicate(timeout=60)[1]
    assert record(tmp_path)["saved_step"] == record(tmp_path)["step"] > 0


@pytest.mark.slow
def test_ctrl_c_is_answered_in_a_hung_game_and_no_worker_outlives_the_run(tmp_path, start):
    process, family = start("--workers=1", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    (tmp_path / "hang").touch()
    wait_until((tmp_path / "hung").exists)
    process.send_signal(signal.SIGINT)
    assert b"Ctrl-C again leaves at once" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))


@pytest.mark.slow
def test_a_second_sigterm_ends_a_hung_game(tmp_path, start):
    process, _ = start(stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    (tmp_path / "hang").touch()
    wait_until((tmp_path / "hung").exists)
    process.terminate()
    process.stderr.readline()
    process.terminate()
    assert process.wait(60) == 143 and b"Left without saving" in process.stderr.read()


def test_a_slow_game_is_not_taken_for_a_hung_one(monkeypatch):
    steps, left = [], []
    monkeypatch.setattr(os, "_exit", lambda code: left.append(len(steps)))
    watchdog = Thread(target=give_up_after, args=(2, 143))

    def rule(state, action):
        if watchdog.is_alive():
            steps.append(time.sleep(0.2))
        return Outcome(0, 0)

    play = RandomPlay(Probe(rule)).begin(seed=0)
    watchdog.start()
    play.collect(15)
    watchdog.join()
    assert left == [15]


def test_a_games_exit_is_a_failure(tmp_path):
    def leave(state, action):
        raise SystemExit(0)

    with pytest.raises(UserError, match=r"(?s)failed at step 1.*SystemExit: 0"):
        rlcli.train("a2c", lambda: ProbeEnv(leave), out=tmp_path, **SHORT)
