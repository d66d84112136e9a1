"""`examples/pqn.py`: an agent from outside, which works as a built-in one does."""

import ast
import json
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest
from pytest import approx

import rlcli
from helpers import read_csv
from helpers import rlcli as command
from probes import ONE_NUMBER, Outcome, Probe, agent_for, observe, rollout_of, trained
from rlcli.runs import checkpoints

FILE = Path(__file__).parent.parent / "examples/pqn.py"
PQN = f"{FILE}:PQN"
SMALL = {
    **{"steps": 512, "epoch_steps": 256, "envs": 4, "rollout_steps": 16, "batch_size": 32},
    **{"hidden": "8", "validation_episodes": 2},
}


def last_weights(run):
    return dict(checkpoints.load(run / "checkpoints/last").arrays)


def test_it_is_short_and_uses_only_public_names():
    used = set()
    for node in ast.walk(ast.parse(FILE.read_text())):
        match node:
            case ast.Import(names):
                assert not any(alias.name.startswith("rlcli") for alias in names)
            case ast.ImportFrom(module, names) if module.startswith("rlcli"):
                used |= {(module, alias.name) for alias in names}
            case ast.Attribute(ast.Name("rl"), name):
                used.add(("rlcli.rl", name))
    public = {("rlcli", "rl")} | {
        (module, name)
        for module in ("rlcli.rl", "rlcli.networks", "rlcli.settings")
        for name in import_module(module).__all__
    }
    assert ("rlcli.rl", "gae") in used <= public
    assert len(FILE.read_text().splitlines()) <= 125


def test_its_targets_are_lambda_returns():
    # Q is (2, 4) everywhere, and gamma is 0.5. The last target is 8 + 0.5 x 4. The second ends an
    # episode. The first mixes max Q with the second: 1 + 0.5 x (0.75 x 4 + 0.25 x 2).
    adapter = agent_for(ONE_NUMBER, PQN, hidden=[], q_lambda=0.25)
    weights = adapter.agent.init(jax.random.key(0)).weights
    weights.params["Dense_0"]["bias"] = np.array([2, 4], "f")
    rollout = rollout_of([[0], [0], [0]], [[1], [2], [8]], terminated=[[0], [1], [0]])
    found = jax.jit(adapter.agent.lambda_returns)(weights, rollout)
    assert found[:, 0].tolist() == approx([2.75, 2, 10])


@pytest.mark.slow
def test_it_finds_the_value_of_each_action():
    game = Probe(lambda state, action: Outcome(state + 1, state * action, terminated=state == 1))
    policy = trained(game, agent=PQN, q_lambda=0, reward="normalise", epsilon_steps=500)
    found = [policy.decide(observe(state)).scores for state in (0, 1)]
    np.testing.assert_allclose(found, [[0.5, 0.5], [0, 1]], atol=0.03)


@pytest.mark.slow
def test_the_command_line_trains_its_seeds_and_tests_them(tmp_path):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items()]
    own = "--game", "CartPole-v1", "--q-lambda", 0.5, "--seeds", 2, "--out", "run"
    command("train", PQN, *own, *flags, cwd=tmp_path)
    first, second = (read_csv(path) for path in sorted(tmp_path.glob("run/*/progress.csv")))
    assert [row["step"] for row in first] == ["256", "512"]
    assert 0 < float(first[-1]["td_error"]) != float(second[-1]["td_error"])
    assert float(first[-1]["epsilon"]) == approx(1 - 0.8 * 512 / 100_000, abs=1e-3)
    tested = command("test", "--checkpoint", "run/seed-1", "--episodes", 2, "--json", cwd=tmp_path)
    assert json.loads(tested.stdout)["mean"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_it_resumes_exactly(compiled, tmp_path):
    def train(name, **more):
        out = tmp_path / name
        return rlcli.train(PQN, "CartPole-v1", out=out, compiled=compiled, **SMALL | more)

    steady = {"learning_rate_decay": 0}  # else the rate would depend on the first length
    whole, half = train("whole", **steady), train("half", steps=256, **steady)
    assert not np.array_equal(*(last_weights(r)["network.Dense_0.kernel"] for r in (whole, half)))
    rlcli.resume(half, steps=512)
    np.testing.assert_equal(last_weights(half), last_weights(whole))
