"""sac and td3 in whole runs: on probe games with known values, on both engines, and on MuJoCo."""

import json
import subprocess

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from PIL import Image
from pytest import approx

import rlcli
from helpers import COMMAND, ENVIRONMENT, read_csv
from in_process import cli, make_game
from probes import STATES, Outcome, Probe, ProbeEnv, observe, register, trained
from rlcli import UserError
from rlcli.games.adapters import mujoco
from rlcli.training.config import resolve
from rlcli.training.run import NewRun

pytestmark = pytest.mark.slow
LOW, HIGH = np.array([10, -1], "f"), np.array([20, 0], "f")
BEST = np.array([[12, -0.3], [17, -0.8]], "f")  # in states 0 and 1
TINY = {"steps": 256, "warmup_steps": 64, "replay_size": 400, "envs": 2, "hidden": [8]}
TINY |= {"validation_episodes": 1, "validation_max_steps": 5, "batch_size": 8}


def pay(state, action, best=BEST):
    """State 1 pays 1 for its best action, and state 0 pays 0."""
    return state - (((action - best[state]) / (HIGH - LOW)) ** 2).sum() * 2


class Aim(rlcli.JaxGame):
    """Every step leads to state 1, and then time is up. With gamma 0.5, the values are 1 and 2."""

    observation_space, action_space, max_steps = Box(0, 1, (STATES,)), Box(LOW, HIGH), 1

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def step(self, state, action, key):
        return 1, pay(state, action, jnp.array(BEST)), False

    def observe(self, state):
        return jax.nn.one_hot(state, STATES)


def aim(state, action):
    return Outcome(1, pay(state, action), truncated=True)


@pytest.mark.parametrize(
    ("game", "changes"),
    [
        (lambda: Probe(aim, 2, Box(LOW, HIGH)), {"agent": "sac", "normalise_input": True}),
        (lambda: make_game(register(Aim.as_env)), {"agent": "sac", "quantiles": 5}),
        (lambda: make_game(register(Aim.as_env)), {"agent": "td3", "reward": "scale"}),
    ],
    ids=["sac from Python", "tqc compiled", "td3 compiled"],
)
def test_uneven_bounds_and_a_time_limit(game, changes):
    quiet = {"target_entropy": -2} if changes["agent"] == "sac" else {"target_noise": 0.05}
    policy = trained(game(), steps=6000, hidden=[32, 32], **changes | quiet)
    actions = np.array([policy.act(observe(state)) for state in (0, 1)])
    assert abs((actions - BEST) / (HIGH - LOW)).max() < 0.08
    assert [policy.value(observe(state)) for state in (0, 1)] == approx([1, 2], abs=0.1)


def test_the_temperature_holds_the_entropy_at_its_target(tmp_path):
    settings = {"steps": 8000, "epoch_steps": 4000, "validation_episodes": 0, "hidden": [32]}
    settings |= {"learning_rate": 0.01, "warmup_steps": 100, "target_entropy": -0.5, "gamma": 0}
    *_, row = read_csv(rlcli.train("sac", Aim, out=tmp_path, **settings) / "progress.csv")
    assert float(row["entropy"]) == approx(2 * -0.5, abs=0.1)
    # For a reward of -a^2 / 2, the best policy's variance is the temperature: exp(2 H) / (2 pi e).
    assert float(row["temperature"]) == approx(0.0215, rel=0.5)
    assert all(row[f"{name}_loss"] for name in ("value", "policy", "temperature"))


class Camera(gymnasium.Env):
    observation_space = Dict(picture=Box(0, 255, (16, 16, 3), np.uint8), speed=Box(-1, 1, (2,)))
    action_space = Box(-2, 2, (2, 2))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), float(action.sum()), False, False, {}


@pytest.mark.parametrize("agent", ["sac", "td3"])
def test_a_dict_with_an_image_is_learned_inspected_and_displayed(agent, tmp_path):
    run = rlcli.train(agent, register(Camera), out=tmp_path / "run", noise_correlation=0.5, **TINY)
    shown = cli("inspect", "--checkpoint", run, "--step", 2, "--out", tmp_path / "layers.png")
    for layer in ("actor.torso-picture", "critics.q2.mlp.output", "  activations"):
        assert layer in shown
    played = ("--checkpoint", run, "--episodes", 1, "--max-steps", 3, "--json")
    tested, displayed = cli("test", *played), cli("display", *played, "--fps", 1000)
    assert json.loads(tested)["returns"] == json.loads(displayed)["returns"]


@pytest.mark.parametrize("agent", ["sac", "td3"])
def test_a_discrete_game_is_refused_naming_an_agent_that_fits(agent):
    with pytest.raises(UserError, match=r"needs a bounded Box(.|\n)*Use ppo or"):
        NewRun.of(agent, {"game": "CartPole-v1"})


@pytest.mark.parametrize("agent", ["sac", "td3", "ppo"])
def test_robots_of_a_size_have_one_recipe_which_other_games_lack(agent):
    robots = "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"
    hopper, walker, ant, humanoid, other = (
        resolve(agent, {"game": game}).settings.model_dump(exclude={"game", "steps", "epoch_steps"})
        for game in (*robots, register(lambda: ProbeEnv(aim, 2, Box(LOW, HIGH))))
    )
    assert hopper == walker != other != ant == humanoid
    assert (hopper == ant) == (agent == "ppo")  # which has one recipe for all of them


@pytest.mark.parametrize("agent", ["sac", "td3"])
def test_an_ants_rare_contact_forces_are_not_magnified(agent):
    run = NewRun.of(agent, {"game": "Ant-v5"})
    assert run.config.settings.input_floor == 1
    assert not run.notices


def test_a_robot_seen_through_a_camera_has_the_small_replay_of_images():
    def blank_frames(env):
        frames = Box(0, 255, (64, 64, 3), np.uint8)
        return gymnasium.wrappers.TransformObservation(env, lambda _: frames.low, frames)

    settings = resolve("sac", {"game": "Hopper-v5", "wrappers": [blank_frames]}).settings
    assert (settings.replay_size, settings.n_step) == (30_000, 2)


def test_a_run_that_ends_within_its_warm_up_is_told_so():
    flags = {"game": "Pendulum-v1", "warmup_steps": 500}
    (notice,) = NewRun.of("sac", flags | {"steps": 300}).notices
    assert "ends within its warm-up of 500 steps" in notice
    assert not NewRun.of("sac", flags | {"steps": 600}).notices


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return rlcli.train("sac", "HalfCheetah-v5", out=tmp_path_factory.mktemp("robot"), **TINY)


def test_with_no_screen_a_robot_is_filmed_or_the_message_names_a_package(robot, tmp_path):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")
    environment = {key: value for key, value in ENVIRONMENT.items() if key not in hidden}
    flags = ("--checkpoint", robot, "--episodes=1", "--max-steps=2", "--video=a.gif")
    done = subprocess.run(
        [*COMMAND, "test", *flags], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr and "warning" not in (done.stdout + done.stderr).lower()
    assert {path.name for path in tmp_path.iterdir()} <= {"a.gif"}
    if done.returncode:  # this machine has neither EGL nor OSMesa
        assert "apt install libosmesa6" in done.stderr
    else:
        assert np.array(Image.open(tmp_path / "a.gif").convert("L"))[:200, :200].std() > 5


@pytest.mark.parametrize(
    ("args", "follows"), [({}, True), ({"default_camera_config": {"distance": 9}}, False)]
)
def test_the_camera_follows_a_robot_unless_one_is_chosen(robot, monkeypatch, args, follows):
    monkeypatch.setattr(mujoco, "choose_backend", lambda: None)
    env = rlcli.load(robot, game_args=args).make_env("rgb_array").unwrapped
    assert (env.mujoco_renderer.camera_id == env.model.camera("track").id) == follows


def test_with_no_backend_the_message_says_what_to_install(robot, monkeypatch):
    monkeypatch.setattr(mujoco, "BACKENDS", ("absent",))
    monkeypatch.setattr(mujoco, "lacks_screen", lambda: True)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    with pytest.raises(UserError, match="apt install libosmesa6"):
        rlcli.load(robot).make_env("rgb_array")
