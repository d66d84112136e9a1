"""The rules of the built-in games."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from drivers import DRIVERS, played, straight_to_the_food
from rlcli.games.built_in import road
from rlcli.games.built_in.classic import PORTS
from rlcli.games.built_in.flappy_bird import FlappyBird
from rlcli.games.built_in.forage import Avoid, Catch
from rlcli.games.built_in.road import PX, Action, Cars
from rlcli.games.built_in.traffic import Traffic

KEY = jax.random.key(0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, {}) for name in ("Traffic", "FlappyBird", "Catch")),
        ("FlappyBird", {"observation": "features"}),
        ("Avoid", {"observation": "pixels"}),
    ],
)
def test_gymnasium_accepts_them(name, args):
    check_env(gymnasium.make(f"rlcli/{name}-v0", render_mode="rgb_array", **args).unwrapped)


@pytest.mark.parametrize("name", PORTS)
def test_a_classic_game_steps_as_gymnasiums_does(name):
    game, env = PORTS[name](), gymnasium.make(name).unwrapped
    assert (game.observation_space, game.action_space) == (env.observation_space, env.action_space)
    step, endings = jax.jit(game.step), 0
    env.action_space.seed(0)
    starts = [env.reset(seed=seed) and np.array(env.state) for seed in range(500)]
    ours = jax.vmap(game.reset)(jax.random.split(KEY, 500))
    for statistic in (np.min, np.max):
        assert statistic(np.array(ours), 0) == approx(
            statistic(starts, 0), abs=0.03 * float(np.ptp(starts))
        )
    for _ in range(1500):
        # Pushing the way it moves swings it up to the goal, the walls and the speed limits.
        state, action = np.array(env.state, np.float32), env.action_space.sample()
        if name in ("Acrobot-v1", "MountainCar-v0") and action != 1:
            action = 2 * int(state[-1] > 0)
        env.state = state.astype(float)
        observation, reward, terminated, *_ = env.step(action)
        state, *outcome = step(state, action, KEY)
        np.testing.assert_allclose(game.observe(state), observation, rtol=1e-4, atol=1e-4)
        assert list(map(float, outcome)) == approx([reward, float(terminated)], abs=1e-4)
        if terminated:
            endings += 1
            env.reset()
    assert endings or name == "Pendulum-v1"


frame = jax.jit(road.frame)


def after_a_frame(action, speed, *others):
    """The agent is in lane 4. The others, as (lane, y, speed), are calm and cruising."""
    lane, y, speeds = jnp.array([(4, 700, speed), *others]).T
    cars = Cars(lane, y * PX, speeds, speeds, 0 * lane, jnp.zeros((len(lane), 2), int))
    cars, outcome = frame(cars, action, KEY)
    return int(cars.lane[0]), int(cars.speed[0]), int(outcome.overtaken), bool(outcome.hard_brake)


@pytest.mark.parametrize(
    ("action", "speed", "others", "expected"),
    [
        # The agent's c is 70. A car at 600 holds rows up to 68, and one at 590 up to 67.
        (Action.accelerate, 60, [(4, 590, 30)], (4, 61, 0, False)),
        (Action.accelerate, 60, [(4, 600, 70)], (4, 60, 0, False)),
        (Action.accelerate, 60, [(4, 600, 40)], (4, 40, 0, False)),
        (Action.brake, 61, [(4, 600, 40), (4, 650, 50)], (4, 40, 0, True)),
        (Action.accelerate, 110, [(4, 710, 30)], (4, 110, 0, False)),
        # A turn needs rows 69 to 77. A car at 780 holds rows from 77.
        (Action.left, 60, [(3, 600, 60), (3, 790, 60)], (3, 60, 0, False)),
        (Action.left, 60, [(3, 601, 60)], (4, 60, 0, False)),
        (Action.right, 60, [(5, 780, 60)], (4, 60, 0, False)),
        (Action.hold, 60, [(1, 699, 51), (2, 699, 51), (7, 701, 69)], (4, 60, 1, False)),
    ],
)
def test_a_frame_of_traffic(action, speed, others, expected):
    assert after_a_frame(action, speed, *others) == expected


def test_what_a_driver_sees_and_pays_for_a_reversal():
    env = gymnasium.make("rlcli/Traffic-v0", cars=2, frames_per_step=3)
    env.reset(seed=0)
    seen, *_ = env.step(Action.right)
    grid = seen["grid"][-1]
    assert (grid.shape, seen["actions"].tolist()) == ((36, 3), [2, 2, 2, 4])
    assert np.flatnonzero(grid[:, 1]).tolist() == list(range(21, 28))
    assert (grid[:, 0].any(), grid[:, 2].any()) == (False, True)
    _, reward, _, _, info = env.step(Action.left)
    assert (reward, info) == (approx(-1e-5), {"speed": 60, "hard_brakes": 0, "lane_reversals": 1})
    for _ in range(4):
        seen, *_ = env.step(Action.left)
    assert (seen["grid"][-1, :, 0] == -1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "original"),
    [
        ("hold", {"speed": (56.3, 0.8)}),
        ("accelerate", {"speed": (59.8, 0.9)}),
        ("random", {"speed": (83.4, 0.6), "hard_brakes": (30.6, 0.8)}),
    ],
)
def test_traffic_agrees_with_the_original_simulator(driver, original):
    metrics = played(EVERY_FRAME, DRIVERS[driver], 48)
    for name, (mean, error) in original.items():
        ours = metrics[name]
        assert abs(ours.mean() - mean) < 3 * np.hypot(error, ours.std(ddof=1) / 48**0.5)


EVERY_FRAME = Traffic(cars=40, frames_per_step=1)


def test_a_bird_falls_flaps_and_crashes():
    game = FlappyBird(observation="features")
    state, heights = game.reset(KEY), []
    for action in (0, 0, 1, 0):
        state, reward, over = game.step(state, action, KEY)
        heights.append(int(state.y))
    assert (heights, float(reward), bool(over)) == ([245, 247, 238, 230], approx(0.1), False)
    near = state._replace(speed=-1, pipe_x=jnp.array([-99, 94, 238]), gap_top=jnp.full(3, 150))
    crashes = [bool(game.step(near._replace(y=y), 0, KEY)[2]) for y in (149, 150, 226, 227)]
    assert crashes == [True, False, False, True]
    far = state._replace(speed=-1)
    crashes = [bool(game.step(far._replace(y=y), 0, KEY)[2]) for y in (0, 1, 379, 380)]
    assert crashes == [True, False, False, True]


def test_each_pipe_pays_once_and_new_ones_keep_coming():
    game = FlappyBird(observation="features")
    state, step, paid = game.reset(KEY), jax.jit(game.step), []
    for number in range(1, 170):
        in_the_gap = state._replace(y=state.gap_top[1] + 30, speed=jnp.array(-1))
        state, reward, over = step(in_the_gap, 0, jax.random.key(number))
        assert not over
        paid += [number] * int(reward == 1)
    # A centre passes 74 as x reaches 48: from 288 and 432, and from 298 after frame 71.
    assert (paid, int(state.passed)) == ([60, 96, 71 + 63], 3)


AVOID = Avoid()
walk = jax.jit(AVOID.step)


@given(st.integers(0, 999), st.lists(st.integers(0, 3), min_size=20, max_size=50))
def test_nothing_ever_shares_a_cell(seed, moves):
    state = AVOID.reset(jax.random.key(seed))
    for number, move in enumerate(moves):
        before, (state, reward, _) = state, walk(state, move, jax.random.key(number))
        agent, items = int(state.agent), before.items.tolist()
        assert reward == (agent == items[0]) - (agent in items[1:])
        assert len({agent, *state.items.tolist()}) == 6


def test_the_best_play_in_catch():
    """The food is 10/3 moves away on average, so renewal theory gives about 14.7 in 50."""
    assert played(Catch(), straight_to_the_food, 2000)["score"].mean() == approx(14.75, abs=0.2)
