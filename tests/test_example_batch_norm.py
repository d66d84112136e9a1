"""`examples/batch_norm.py`: a user's torso, whose statistics are not parameters."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import rlcli
from rlcli.runs import checkpoints

pytestmark = pytest.mark.slow

NET = f"{Path(__file__).parent.parent / 'examples/batch_norm.py'}:Net(width=4)"
SMALL = {"steps": 256, "envs": 2, "rollout_steps": 16, "hidden": [], "validation_episodes": 1}
PLAIN = {"normalise_input": False, "reward": "raw"}
OWN = {
    "dqn": {"warmup_steps": 32, "replay_size": 500},
    "ppo": {"batch_size": 16},
    "a3c": {"network": "lstm", "lstm_size": 4},
    "pg": {"episode_steps": 16, "update_episodes": 2},
}


def train(agent, out):
    """Return the run, and the arrays of its checkpoint."""
    run = rlcli.train(agent, "CartPole-v1", out=out, torso=NET, **SMALL | PLAIN | OWN[agent])
    return run, checkpoints.load(run / "checkpoints/best").arrays


@pytest.mark.parametrize("agent", ["ppo", "a3c", "pg"])
def test_a_policy_agent_updates_and_saves_the_statistics_of_actor_and_critic(agent, tmp_path):
    _, arrays = train(agent, tmp_path)
    for trunk in ("actor", "critic"):
        assert arrays[f"batch_stats.{trunk}.torso.BatchNorm_0.mean"].all()
        assert (arrays[f"batch_stats.{trunk}.torso.BatchNorm_0.var"] != 1).all()


def test_a_test_plays_with_the_saved_statistics(tmp_path):
    run, arrays = train("dqn", tmp_path)
    mean, var = (arrays[f"batch_stats.torso.BatchNorm_0.{name}"] for name in ("mean", "var"))
    assert mean.all() and (abs(var - 1) > 0.01).all()

    def q_by_hand(observation):
        x = (observation @ arrays["network.torso.Dense_0.kernel"] - mean) / np.sqrt(var + 1e-5)
        x = x * arrays["network.torso.BatchNorm_0.scale"] + arrays["network.torso.BatchNorm_0.bias"]
        return arrays["network.q.output.kernel"] @ x.clip(0) + arrays["network.q.output.bias"]

    observation = np.array([0.5, -1, 0.1, 2], "f")
    assert rlcli.load(run).value(observation) == approx(q_by_hand(observation).max(), 1e-4)
    one, three = (rlcli.test(run, episodes=count, seed=0) for count in (1, 3))
    assert one["returns"] == three["returns"][:1]  # no episode is normalised by the others
