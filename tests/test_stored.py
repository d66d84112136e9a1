"""Runs that a release stored still open, and compute what they did. They are never regenerated."""

import shutil
from pathlib import Path

import pytest

import rlcli
from rlcli.training.events import Epoch, Ready
from rlcli.training.resuming import resumption

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("archive", "run", "value"),
    [
        ("format-1.zip", "cartpole-a3c", 2.27911),
        ("format-1.zip", "pendulum-ppo", 24.2491),
        ("format-1.zip", "pong-dddqn", 0.0190203),
        ("format-1.zip", "traffic-dqn", -0.00648262),
    ],
)
def test_a_stored_policy_gives_the_value_that_it_gave(tmp_path, archive, run, value):
    shutil.unpack_archive(STORED / archive, tmp_path)
    policy = rlcli.load(tmp_path / run)
    observation, _ = policy.make_env().reset(seed=0)
    assert policy.value(observation) == pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize(
    "run", ["pong-dddqn", "catch-dqn", "cartpole-a3c", "pendulum-ppo", "alu-a2c"]
)
def test_a_stored_run_resumes_with_its_episodes(tmp_path, run):
    """Each was interrupted at step 128 of 256. Its later rounding depends on the machine."""
    shutil.unpack_archive(STORED / "format-1-states.zip", tmp_path)
    with resumption(tmp_path / run) as resumed:
        events = [event for by_seed in resumed.events() for event in by_seed.values()]
    assert {(e.step, e.exact) for e in events if isinstance(e, Ready)} == {(128, True)}
    assert [event.step for event in events if isinstance(event, Epoch)][-1] == 256
