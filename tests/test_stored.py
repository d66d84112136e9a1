"""Runs that a release stored still open, and compute what they did. They are never regenerated."""

import shutil
from pathlib import Path

import pytest

import rlcli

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
