import json
import os
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import rlcli
from in_process import cli
from probes import register
from rlcli import UserError
from rlcli.export import primitives
from rlcli.export.tensors import INPUT, Port, model_of, op
from rlcli.export.translation import translate
from rlcli.rollout.seeds import Stream
from untrained import untrained

EXAMPLES = Path(__file__).parents[1] / "examples"
KERNEL = np.random.default_rng(0).normal(size=(3, 3, 4, 2)).astype(np.float32)
VECTOR = Box(-3, 3, (5,), np.float64)
UNEVEN = Box(np.float32([[0, -5]]), np.float32([[1, 20]]))
MIXED = Dict(
    camera=Box(0, 255, (20, 18, 3), np.uint8),
    mission=Text(1, charset="a"),
    rest=Tuple([Discrete(4, start=-2), MultiDiscrete([2, 3], start=[5, 1]), MultiBinary(2)]),
)


class Noise(gymnasium.Env):
    """Random observations and masks, for ten steps."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.left = 10
        return self.observation_space.sample(), self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        return self.observation_space.sample(), 0.0, not self.left, False, self.info()

    def info(self):
        if isinstance(self.action_space, Discrete):
            return {"action_mask": self.np_random.permutation(self.action_space.n) < 2}
        return {}


def exported(tmp_path, agent, observations=VECTOR, actions=Discrete(4, start=3), **settings):  # noqa: B008
    """Return a session of the file, the policy, and its game."""
    game = register(lambda: Noise(observations, actions))
    checkpoint = untrained(tmp_path, agent, game, **{"hidden": "16,8"} | settings)
    assert "as the policy did" in cli(
        "export", "--checkpoint", checkpoint, "--out", tmp_path / "p.onnx"
    )
    onnx.checker.check_model(tmp_path / "p.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    return session, rlcli.load(checkpoint), Noise(observations, actions)


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr("rlcli.export.onnx_file.CHECKED_STEPS", 50)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.gelu(x) + nn.gelu(x, approximate=False) + nn.elu(x) + nn.silu(x),
        lambda x: (
            nn.softplus(x) + nn.leaky_relu(x) + nn.softmax(x, axis=1) + jnp.clip(x, 0, x[0, 0, 0])
        ),
        lambda x: nn.standardize(x) * x.min() + (x > 0).all(axis=2, keepdims=True),
        lambda x: jnp.stack(jnp.split(x, 2, axis=1), axis=2)[::2, ::-1, 1, np.array([3, 0])],
        lambda x: jnp.pad(
            jnp.concatenate([x, np.ones((1, 6, 4))]), ((0, 1), (2, 0), (0, 0)), constant_values=7
        ),
        lambda x: (
            jnp.einsum("hqd,hkd->hqk", x, x) @ jnp.einsum("fd,hkd->hkf", KERNEL[0, :, :, 0], x)
        ),
        lambda x: jax.lax.conv_general_dilated(
            x[None],
            KERNEL,
            (2, 1),
            "SAME",
            rhs_dilation=(1, 2),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        ),
        lambda x: nn.max_pool(x, (2, 3), (2, 2), "SAME") + nn.avg_pool(x, (3, 2), (2, 2), "SAME"),
        lambda x: jnp.stack(jnp.unravel_index(x.argmax(), x.shape)) + x.argmin(),
        lambda x: jnp.ones((2, 3)),
    ],
)
def test_a_translated_function_gives_what_jax_gives_for_each_row(function):
    batch = np.random.default_rng(1).normal(size=(3, 5, 6, 4)).astype(np.float32)
    wanted = np.asarray(jax.jit(jax.vmap(function))(batch))
    x = Port("x", op(INPUT), batch.dtype, batch.shape[1:])
    (result,) = translate(function, [batch[0]], [x.tensor])
    model = model_of([x], [Port("y", result, wanted.dtype, wanted.shape[1:])])
    (got,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": batch})
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "actions", "settings"),
    [
        (
            "dddqn",
            Discrete(4, start=3),
            {"value_bins": 5, "value_symlog": True, "layer_norm": True},
        ),
        ("dqn", MultiDiscrete([[2, 3]], start=[[1, -1]]), {"activation": "elu"}),
        ("pg", MultiBinary(3), {"activation": "gelu", "normalise_input": False}),
        ("a2c", MultiDiscrete([2, 4, 3]), {}),
        ("a3c", Discrete(3), {"torso": f"{EXAMPLES}/batch_norm.py:Net"}),
        ("ppo", UNEVEN, {}),
        ("sac", UNEVEN, {"noise_correlation": 0.5}),
        ("td3", UNEVEN, {}),
        (f"{EXAMPLES}/pqn.py:PQN", Discrete(3), {}),
    ],
)
def test_the_file_takes_the_games_observations_and_gives_its_actions(
    tmp_path, agent, actions, settings
):
    session, policy, env = exported(
        tmp_path, agent, actions=actions, action_masks=False, **settings
    )
    observations = np.random.default_rng(0).normal(0, 8, (40, 5))
    (got,) = session.run(["action"], {"observation": observations})
    assert got.dtype == actions.dtype and all(action in env.action_space for action in got)
    assert len(np.unique(got, axis=0)) > 1
    np.testing.assert_allclose(got, policy.act_batch(observations, True), atol=1e-4)


@pytest.mark.slow
def test_each_part_a_mask_and_a_state_are_inputs(tmp_path):
    settings = {
        "network": "lstm",
        "lstm_size": 3,
        "action_masks": True,
        "convolutions": "4x3x3/1+pad+pool",
    }
    session, policy, env = exported(tmp_path, "ppo", MIXED, **settings)
    assert {x.name: (x.type, x.shape[1:]) for x in session.get_inputs()} == {
        "observation.camera": ("tensor(uint8)", [20, 18, 3]),
        "observation.rest.0": ("tensor(int64)", []),
        "observation.rest.1": ("tensor(int64)", [2]),
        "observation.rest.2": ("tensor(int8)", [2]),
        "mask": ("tensor(bool)", [4]),
        "state": ("tensor(float)", [6]),
    }
    state = np.float32([json.loads(session.get_modelmeta().custom_metadata_map["initial_state"])])
    seen, info = env.reset(seed=5)
    for _ in range(10):
        parts = [seen["camera"], *seen["rest"], info["action_mask"]]
        feed = {
            x.name: np.array([part]) for x, part in zip(session.get_inputs(), parts, strict=False)
        }
        (action,), state = session.run(["action", "next_state"], feed | {"state": state})
        assert action == policy.act(seen, True, info["action_mask"])
        assert state[0, 3:] == pytest.approx(policy.carry["shared"][1][0], abs=1e-4)
        seen, *_, info = env.step(action)


@pytest.mark.slow
def test_an_atari_policy_scores_as_in_test_where_neither_jax_nor_rlcli_can_be_imported(tmp_path):
    checkpoint = untrained(tmp_path, "dddqn", "Pong", game_args={"max_frames": 800})
    cli("export", "--checkpoint", checkpoint, "--out", tmp_path / "p.onnx")
    assert "4 grey frames of 64x64" in str(onnx.load(tmp_path / "p.onnx").metadata_props)
    report = rlcli.test(checkpoint, 3, deterministic=True)
    script = "import sys; sys.modules.update(jax=None, rlcli=None); import play_onnx; "
    script += f"play_onnx.main(sys.argv[1], {Stream.TEST.seeds(0, 3)})"
    played = subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path / "p.onnx"],
        cwd=EXAMPLES,
        capture_output=True,
        text=True,
    )
    assert json.loads(played.stdout)["returns"] == report["returns"] != [0] * 3


@pytest.mark.parametrize(
    "actions",
    [
        Box(np.array([0.7, 1e9 + 1, -1e8]), np.array([0.9, 1e9 + 2, 0.1]), dtype=np.float64),
        Box(np.float16([100, -6e4]), np.float16([101, 6e4]), dtype=np.float16),
        Discrete(3, start=2**40),
        Box(2**60 + 127, 2**60 + 129, (2,), np.int64),
    ],
    ids=["float64", "float16", "far start", "far integers"],
)
def test_an_action_stays_inside_its_space_whatever_the_bounds(tmp_path, actions):
    session, policy, _ = exported(
        tmp_path, "ppo", actions=actions, activation="relu", action_masks=False
    )
    observations = np.random.default_rng(0).normal(0, 80, (200, 5))
    (got,) = session.run(["action"], {"observation": observations})
    for batch in (got, policy.act_batch(observations, True), map(policy.act, observations[:5])):
        assert all(action in actions for action in batch)
    assert got.dtype == actions.dtype and len(np.unique(got, axis=0)) > 1


@pytest.mark.parametrize("source", ["examples/play_onnx.py", "docs/export.md"])
def test_an_example_turns_telemetry_off_before_it_imports_onnxruntime(monkeypatch, source):
    text = (EXAMPLES.parent / source).read_text().split("```python\n")[source.endswith(".md")]
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="onnxruntime"):
        exec(text.partition("```")[0], {})
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


class Sorting(nn.Module):
    @nn.compact
    def __call__(self, x):
        return jnp.sort(x)


def test_what_onnx_cannot_express_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="uses JAX's sort, which"):
        exported(tmp_path, "a2c", torso=f"{__file__}:Sorting")
    assert not list(tmp_path.glob("*.onnx*"))


@pytest.mark.parametrize("actions", [Discrete(4), UNEVEN])
def test_a_file_that_differs_from_the_policy_is_not_handed_over(tmp_path, monkeypatch, actions):
    (tmp_path / "p.onnx").write_text("the old one")
    monkeypatch.setitem(primitives.RULES, "tanh", primitives.RULES["neg"])
    with pytest.raises(UserError, match="differs from the policy at step"):
        exported(tmp_path, "a2c", actions=actions)
    assert (tmp_path / "p.onnx").read_text() == "the old one"


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [
        (["export"], "onnxruntime", "onnx"),
        (["test", "--record", "a-v0"], "minari", "minari"),
        (["tune", "ppo", "--game", "CartPole-v1"], "optuna", "tune"),
        (["train", "ppo", "--game", "CartPole-v1", "--track", "wandb"], "wandb", "wandb"),
    ],
)
def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch, command, module, extra):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"needs {module}.\n.*extra `{extra}`"):
        cli(*command)
    assert not list(tmp_path.iterdir())


def test_the_arrays_of_inspect_give_the_policys_action_from_a_raw_observation(tmp_path):
    checkpoint = untrained(tmp_path, "ppo", "Pendulum-v1", hidden=8)
    cli("inspect", "--checkpoint", checkpoint, "--npz", tmp_path / "a.npz", "--step", 1)
    arrays, seen = np.load(tmp_path / "a.npz"), np.float32([0.6, -0.8, 70])
    mean, scale, limit = (arrays[f"normaliser.torso.{x}"] for x in ("mean", "scale", "limit"))
    x = np.clip((seen - mean) * scale, -limit, limit)
    x = np.tanh(arrays["actor.hidden_0.kernel"] @ x + arrays["actor.hidden_0.bias"])
    x = arrays["policy.kernel"] @ x + arrays["policy.bias"]
    assert x == pytest.approx(rlcli.load(checkpoint).decide(seen).scores, abs=1e-5)
