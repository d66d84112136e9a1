"""Hindsight replay: its goals, rewards and endings, and that it learns what is else not learned."""

import json
import shutil
import threading
from contextlib import closing
from enum import IntEnum
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import rlcli
from goal_games import CELLS, Corridor, Fare, JaxCorridor
from helpers import read_csv
from kills import ending
from probes import agent_for, group_of, register, rollout_of, settings_with
from rlcli import UserError, rl
from rlcli.agents.dqn.agent import DQN
from rlcli.games.infos import UNKNOWN, Info, InfoLog, NotKeptError, pack
from rlcli.rollout.compiled import collect
from rlcli.runs import folder
from rlcli.spaces.goals import GoalSteps
from rlcli.training.engines.compiled import CompiledEngine
from rlcli.training.run import NewRun
from test_resume import stop_at

ENVS, TIME, SLOTS, DRAWS = 2, 4, 16, 2000
PLACE = Box(0, 1000, (1,))
SPEC = rl.EnvSpec(Dict(achieved_goal=PLACE, desired_goal=PLACE), Discrete(2))
add = jax.jit(rl.Replay.add)


def goals_with(outcome, declares_endings=False):
    return SimpleNamespace(
        outcome=outcome, declares_endings=declares_endings, horizon=100, no_info=np.float32(np.nan)
    )


def seen(places, goal=999):
    achieved = np.array(places, "f")[..., None, None]
    return {"achieved_goal": achieved, "desired_goal": np.full_like(achieved, goal)}


SPEC.goals = goals_with(lambda achieved, desired, info: ((achieved - desired)[..., 0], info))


@jax.jit
def draw(replay):
    weights = rl.Weights({}, rl.Normaliser.from_settings(settings_with(), SPEC), 0)
    state = rl.ReplayState(weights, {}, (), replay, None)
    return rl.draw(state, jax.random.key(0), DRAWS, n_step=2, gamma=0.5, hindsight=True)


@pytest.mark.slow
@given(st.data(), st.integers(1, 10))
def test_a_goal_comes_from_later_in_the_same_episode(data, rollouts):
    """Each frame achieves a number of its own. The real goal is 999, and the real reward 7."""
    flags = st.lists(st.sampled_from([0, 0, 0, 1]), min_size=ENVS, max_size=ENVS)
    done = np.array(data.draw(st.lists(flags, min_size=rollouts * TIME, max_size=rollouts * TIME)))
    place = np.cumsum(1 + done, axis=0) - 1 - done + 200 * np.arange(ENVS)
    last = {}  # for each place, the last one that its episode reached
    for here, ends in zip(place[::-1].flat, done[::-1].flat, strict=True):
        last[here] = here + 1 if ends else last.get(here + 1, here + 1)

    one = np.ones(done.shape, "f")
    steps = rl.Rollout(seen(place), done * 0, 7 * one, done < 0, done > 0, one, seen(place + 1))
    steps = steps._replace(goals=GoalSteps(one, one, one, one))
    replay = rl.Replay.empty(SPEC, envs=ENVS, capacity=ENVS * SLOTS)
    for first in range(0, len(done), TIME):
        replay = add(replay, rl.take(steps, slice(first, first + TIME)))
    batch = jax.tree.map(np.ravel, jax.device_get(draw(replay)))

    here, goal = batch.observation["achieved_goal"], batch.observation["desired_goal"]
    end, relabelled = np.array([last[each] for each in here]), goal != 999
    assert relabelled.mean() == approx(0.8, abs=0.03)
    assert (batch.next_observation["desired_goal"] == goal).all()
    assert ((here < goal) & (goal <= end))[relabelled].all()
    assert (goal == end).any() and (goal == here + 1).any()
    first, second = (np.where(relabelled, here + n - goal, 7) for n in (1, 2))
    assert batch.reward == approx(first + 0.5 * second * (end > here + 1))


def windows(*episodes, declared=False, n_step=3):
    """Return {(place, new goal): (reward, discount)} for the first of some episodes.

    Each is its places, its real goal and whether it terminated. A step pays 1 at the goal, less a
    toll in its info of ten times the place that it left. Gamma is 1/2.
    """

    def outcome(achieved, desired, toll):
        there = (achieved == desired)[..., 0]
        return there - toll, 1.0 - there

    spec = rl.EnvSpec(SPEC.observation_space, Discrete(2))
    spec.goals = goals_with(outcome, declared)
    replay = rl.Replay.empty(spec, envs=1, capacity=32)
    for places, goal, terminated in episodes:
        here, there = np.array(places[:-1], "f")[:, None], np.array(places[1:], "f")[:, None]
        last, zero = np.arange(len(here))[:, None] == len(here) - 1, 0 * here
        flags = last & terminated, last & (not terminated), 1.0 - (last & terminated)
        steps = rl.Rollout(seen(here, goal), zero.astype("i"), zero, *flags, seen(there, goal))
        record = GoalSteps(10 * here, 1.0 * (there != goal), zero, zero)
        replay = add(replay, steps._replace(goals=record))

    @jax.jit
    def relabelled(replay):
        index, window = np.arange(200) % (len(episodes[0][0]) - 1), {"n_step": n_step, "gamma": 0.5}
        drawn = replay.read(index, stack=1, **window)
        normaliser = rl.Normaliser.from_settings(settings_with(), spec)
        return rl.relabel(drawn, replay, index, jax.random.key(0), normaliser, **window)

    batch = jax.tree.map(lambda x: np.ravel(x).tolist(), relabelled(replay))
    keys = zip(*batch.observation.values(), strict=True)
    found = dict(zip(keys, zip(batch.reward, batch.discount, strict=True), strict=True))
    return {key: value for key, value in found.items() if key[1] != episodes[0][1]}


WALK, FALL = ([0, 1, 2, 3], 9, False), ([0, 1, 2, 3], 9, True)
ARRIVAL, PASSAGE = ([7, 8], 8, True), ([6, 7, 8], 7, False)
CUT = {(0, 1): (1, 0), (0, 2): (-4.5, 0), (0, 3): (-9.75, 0)}
CUT |= {(1, 2): (-9, 0), (1, 3): (-19.5, 0), (2, 3): (-19, 0)}
WHOLE = {(0, 1): (-9, 1 / 8), (0, 2): (-9.5, 1 / 8), (0, 3): (-9.75, 1 / 8)}
WHOLE |= {(1, 2): (-19, 1 / 4), (1, 3): (-19.5, 1 / 4), (2, 3): (-19, 1 / 2)}


@pytest.mark.parametrize(
    ("episodes", "declared", "right"),
    [
        pytest.param([WALK], True, CUT, id="compute_terminated"),
        pytest.param([WALK, ARRIVAL], False, CUT, id="a real ending at the goal"),
        pytest.param([WALK], False, WHOLE, id="no ending"),
        pytest.param([WALK, ARRIVAL, PASSAGE], False, WHOLE, id="an ending at the goal by chance"),
        pytest.param([WALK, PASSAGE], True, WHOLE, id="a game that ignores its rule"),
        pytest.param([FALL], False, {k: (r, 0) for k, (r, _) in WHOLE.items()}, id="a fall"),
    ],
)
def test_a_window_has_its_tolls_and_is_cut_where_the_game_would_end(episodes, declared, right):
    assert windows(*episodes, declared=declared) == right


def test_a_fall_stays_an_ending_in_a_game_that_ends_at_its_goal():
    found = windows(([0, 1, 2], 9, True), ARRIVAL, n_step=1)
    assert found == {(0, 1): (1, 0), (0, 2): (0, 0.5), (1, 2): (-9, 0)}


def played(game, steps=600, **flags):
    """Return the plan, and the state of an agent that has stored so many random steps."""
    flags |= {"game": game, "hindsight": True, "envs": 2, "rollout_steps": steps // 2}
    plan = NewRun.of("dqn", flags | {"replay_size": 3 * steps, "hidden": [2]})
    agent, key = plan.agent, jax.random.key(0)
    state = jax.jit(agent.agent.init)(key)
    with closing(group_of(plan).engine()) as engine:
        if plan.config.is_compiled:
            decide = partial(agent.explore, {}, state.weights)
            play = partial(
                collect, engine.compiled, rl.take(engine.state[1], 0), agent.training_carry(2)
            )
            times = 2 * np.arange(steps // 2)
            rollout = play(lambda x, carry, at: decide(x, carry, key, at), times)[1].rollout
        else:
            rollouts = []
            engine.learner.submit = lambda rollout, _: rollouts.append(rollout)
            engine.advance(1)
            (rollout,) = rollouts
    return plan, state._replace(replay=add(state.replay, rollout))


def transitions(game, **flags):
    """Return one-step transitions as an agent of one's own draws them, in columns."""
    _, state = played(game, **flags)
    draw = jax.jit(
        lambda state: rl.draw(state, state.key, DRAWS, n_step=1, gamma=1, hindsight=True)
    )
    batch = jax.tree.map(np.ravel, jax.device_get(draw(state)))
    cell, goal = batch.next_observation.values()
    columns = {"reward": batch.reward, "ended": batch.discount == 0, "right": batch.action == 2}
    return SimpleNamespace(cell=cell, goal=goal, there=cell == goal, **columns)


class Ending(Corridor):
    def ends(self, info):
        return self.cell == self.goal


class Declared(Ending):
    """As Gymnasium-Robotics' mazes do, it gives one flag however many goals it is given."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5)


class Abstract(Ending):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Braking(Corridor):
    """It ends at the goal, unless the step was to the right."""

    def info(self, action):
        return {"gear": "forward" if action == 2 else "other"}

    def ends(self, info):
        return self.compute_terminated(self.cell[None], self.goal[None], [info])

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal)[:, 0] & [each["gear"] != "forward" for each in info]


class Dense(Corridor):
    """Its reward is a distance, and it ends a cell away from the goal."""

    def ends(self, info):
        return abs(self.cell - self.goal) <= 1

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal)[:, 0]


class Pit(Corridor):
    """Only the first cell ends it, and pays the same whatever the goal, which is out of reach."""

    def seen(self):
        self.goal = np.array([CELLS - 1], "f")
        return super().seen()

    def move(self, action):
        return min(action - 1, CELLS - 2 - self.cell[0])

    def ends(self, info):
        return self.cell == 0

    def compute_reward(self, achieved_goal, desired_goal, info):
        reward = super().compute_reward(achieved_goal, desired_goal, info)
        return np.where(achieved_goal[:, 0] == 0, -5, reward)


class JaxEnding(JaxCorridor):
    def ends(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all()


class JaxBraking(JaxCorridor):
    """Its rule is for one step. On a batch it gives the right shape, and wrong flags."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all() & ~info["right"]

    ends = compute_terminated


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "ends"),
    [
        (Corridor, lambda step: False),
        (Ending, lambda step: step.there),
        (Declared, lambda step: step.there),
        (Abstract, lambda step: step.there),
        (Braking, lambda step: step.there & ~step.right),
        (Dense, lambda step: abs(step.cell - step.goal) <= 1),
        (Pit, lambda step: step.cell == 0),
        (JaxEnding, lambda step: step.there),
        (JaxBraking, lambda step: step.there & ~step.right),
    ],
)
def test_a_relabelled_step_ends_where_a_real_one_would(game, ends):
    steps = transitions(game)
    assert steps.there.mean() > 0.2 and (steps.ended == ends(steps)).all()


class Cluttered(Corridor):
    """Its toll is in one array that it changes in place, beside much that no rule reads."""

    def __init__(self):
        self.toll = np.zeros(100)

    def info(self, action):
        self.toll[-1] = 3 * (action == 2)
        return {"toll": self.toll, "picture": np.zeros((99, 99)), "lock": threading.Lock()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        tolls = [each["toll"].sum() for each in info]
        return super().compute_reward(achieved_goal, desired_goal, info) - tolls


class JaxToll(JaxCorridor):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - 3 * info["right"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "flags"),
    [(Cluttered, {}), (Cluttered, {"workers": 1}), (JaxToll, {}), (JaxToll, {"compiled": False})],
)
def test_a_relabelled_step_pays_its_toll(game, flags):
    steps = transitions(game, **flags)
    assert steps.there.mean() > 0.2 and (steps.reward == steps.there - 3 * steps.right).all()


@pytest.mark.slow
def test_the_log_holds_no_large_value_that_no_rule_reads():
    plan, _ = played(Cluttered, steps=40)
    assert 40 * 800 < len(plan.config.game.spec.goals.snapshot()) < 40 * 1000


def test_the_log_forgets_its_oldest_infos():
    log, restored = InfoLog(3), InfoLog(3)
    numbers = [*log.add([b"a", b"b"]), *log.add([b"c", b"d"])]
    restored.restore(log.snapshot())
    assert list(map(restored.get, [-1, *numbers])) == [UNKNOWN, UNKNOWN, b"b", b"c", b"d"]


def test_an_info_comes_back_with_its_types():
    info = {"flag": np.True_, "cost": np.float32(0.1), "name": "é", 7: [None, (1, 2.5)]}
    info |= {"deep": {"grid": np.eye(2, dtype="i2"), "names": np.array(["a"])}, "big": np.int64(3)}
    back = Info.of(pack(info | {"gear": IntEnum("Gear", "low")(1), "lock": threading.Lock()}))
    assert isinstance(back, dict) and repr({key: back[key] for key in info}) == repr(info)
    assert (back.get("gear"), back.get("absent", 5)) == (1, 5)
    with pytest.raises(NotKeptError, match=r"cannot keep info\['lock'\], which is a lock"):
        back.get("lock")


class LateBonus(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        return observation, reward + 5 * (self.steps > 250 and reward == 0), *rest


TINY = {"steps": 256, "epoch_steps": 128, "envs": 2, "rollout_steps": 8, "hidden": [8]}
TINY |= {"warmup_steps": 32, "replay_size": 100, "batch_size": 8, "n_step": 2}
TINY |= {"validation_episodes": 0, "hindsight": True}


@pytest.mark.slow
def test_a_reward_that_goes_wrong_late_ends_the_run(tmp_path):
    with pytest.raises(UserError, match="paid 5 for a step, and its compute_reward gives 0"):
        rlcli.train("dqn", Corridor, out=tmp_path, wrappers=[LateBonus], **TINY | {"steps": 999})


class JaxBonus(JaxCorridor):
    """One step in a hundred pays a bonus that its rule does not know."""

    bonus = 0

    def step(self, state, action, key):
        state, reward, ended = super().step(state, action, key)
        return state, reward + self.bonus * jax.random.bernoulli(key, 0.01), ended


@pytest.mark.slow
def test_a_compiled_step_is_checked_too(tmp_path, monkeypatch):
    start = CompiledEngine.__init__

    def start_with_bonus(*args):
        monkeypatch.setattr(JaxBonus, "bonus", 5)
        return start(*args)

    monkeypatch.setattr(CompiledEngine, "__init__", start_with_bonus)
    with pytest.raises(UserError, match=r"paid [56] for a step"):
        rlcli.train("dqn", JaxBonus, out=tmp_path, **TINY | {"steps": 2000, "epoch_steps": 2000})


class Moving(Corridor):
    """The step that reaches the goal is paid for it, and shows the next one."""

    def ends(self, info):
        self.goal = (self.goal + 3 * (self.cell == self.goal)) % CELLS
        return False


@pytest.mark.slow
def test_a_game_may_move_its_goal_on():
    _, state = played(Moving)
    assert state.replay.goals.wrong_rewards == 0 < state.replay.goals.went_on_at_goal


class Mine(DQN):
    """A user's agent is traced before the run."""


@pytest.mark.slow
def test_an_interrupted_run_ends_the_same_with_its_infos(tmp_path):
    stop_at(160, tmp_path / "run", Mine, TINY | {"game": Fare})
    alone = rlcli.train(Mine, Fare, out=tmp_path / "alone", **TINY)
    assert ending(rlcli.resume(tmp_path / "run")) == ending(alone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "game"), [("corridor", Corridor), ("jax-corridor", JaxCorridor), ("fare", Fare)]
)
def test_a_run_of_format_2_resumes_without_its_infos(tmp_path, name, game):
    """Each was interrupted at step 160. That release lost the fares, and only they differ now."""
    shutil.unpack_archive(Path(__file__).parent / "stored/format-2-hindsight.zip", tmp_path)
    released = json.loads((tmp_path / "left-alone.json").read_text())[name]
    run = rlcli.resume(tmp_path / name, game=game)
    losses = [float(row["loss"]) for row in read_csv(run / "progress.csv")]
    assert (folder.record(run)["step"], np.isfinite(losses).all()) == (256, True)
    assert (losses == approx(released["loss"], rel=1e-3)) == (game is not Fare)


@pytest.mark.slow
def test_it_learns_no_value_above_that_of_an_ending_at_the_goal(tmp_path):
    settings = {"steps": 3000, "warmup_steps": 200, "target_steps": 50, "learning_rate": 1e-2}
    settings |= {"gamma": 0.8, "hidden": [32, 32], "validation_episodes": 0, "hindsight": True}
    policy = rlcli.load(rlcli.train("dqn", Ending, out=tmp_path, **settings))
    goal = {"desired_goal": np.array([4], "f")}
    values = [policy.value(goal | {"achieved_goal": np.array([x], "f")}) for x in (1, 2, 3)]
    assert values == approx([0.64, 0.8, 1], abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_an_update_learns_from_the_new_rewards(name):
    """The one step paid 0, and would pay 1 for any goal. The critics begin at 0."""
    spec = rl.EnvSpec(SPEC.observation_space, Box(-1, 1, (1,)))
    spec.goals = goals_with(lambda achieved, desired, info: (jnp.ones_like(info),) * 2)
    once = {"envs": 1, "warmup_steps": 0, "update_steps": 1, "policy_delay": 1}
    agent = agent_for(spec, name, hindsight=True, batch_size=DRAWS, **once).agent
    step = rollout_of([[0]], [[0]])
    seen = dict.fromkeys(SPEC.observation_space, step.observation)
    step = step._replace(observation=seen, action=np.zeros((1, 1, 1), "f"), next_observation=seen)
    step = step._replace(goals=GoalSteps(*[step.reward + 1] * 4))
    _, figures = jax.jit(agent.update)(agent.init(jax.random.key(0)), step, 0)
    assert figures["value_loss"] == approx(0.8, abs=0.03)


class BitFlip(gymnasium.Env):
    """The paper's example: random play almost never meets the goal."""

    def __init__(self, bits=9):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict(dict.fromkeys(keys, MultiBinary(bits)))
        self.action_space = Discrete(bits + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n - 1))
        return self.seen(), {}

    def step(self, action):
        self.bits = self.bits ^ (np.arange(len(self.bits)) == action)
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.seen(), reward, False, False, {"is_success": reward == 0}

    def seen(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(axis=-1)


@pytest.mark.slow
def test_it_learns_to_flip_bits(tmp_path):
    game, settings = register(BitFlip, max_episode_steps=9), {"steps": 20_000, "gamma": 0.8}
    settings |= {"metrics": "is_success", "validation_episodes": 0, "hidden": [128], "n_step": 1}
    settings |= {"learning_rate": 5e-3, "target_steps": 200, "epsilon_steps": 4000}
    run = rlcli.train("dqn", game, out=tmp_path, hindsight=True, **settings)
    assert rlcli.test(run, episodes=50)["metrics"]["is_success"] > 0.8  # under 0.3 without it


class Point(rlcli.JaxGame):
    observation_space = Dict(achieved_goal=Box(-9, 9, (2,)), desired_goal=Box(-9, 9, (2,)))
    action_space, max_steps = Box(-1, 1, (2,)), 5

    def reset(self, key):
        return jax.random.uniform(key, (2, 2), minval=-2, maxval=2)

    def step(self, state, action, key):
        state = state.at[0].add(action)
        return state, self.compute_reward(*state, {}), False

    def observe(self, state):
        return {"achieved_goal": state[0], "desired_goal": state[1]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (jnp.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.2)


@pytest.mark.slow
def test_seeds_learn_together_on_a_compiled_goal_game(tmp_path):
    settings = {"steps": 10_000, "warmup_steps": 500, "hidden": [64, 64], "batch_size": 64}
    settings |= {"validation_episodes": 0, "gamma": 0.5, "learning_rate": 5e-3, "n_step": 1}
    rlcli.train("td3", Point, out=tmp_path, seeds=2, hindsight=True, **settings)
    assert rlcli.test(tmp_path / "seed-1", episodes=20)["mean"] > -3  # and -5 without reaching it


class NumPyPoint(Point):
    def step(self, state, action, key):
        return state, Point.compute_reward(self, *state, {}), False

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.2)


def test_a_jax_game_must_compute_its_reward_in_jax():
    with pytest.raises(UserError, match=r"compute_reward\(\), which a JAX game must write in JAX"):
        NewRun.of("sac", {"game": NumPyPoint, "hindsight": True})


def bit_flip_with(**members):
    return register(type("Changed", (BitFlip,), members))


class Bill:
    def __getitem__(self, key):
        return np.ones(1)


class NoRule(gymnasium.Env):
    observation_space, action_space = BitFlip().observation_space, BitFlip().action_space
    reset, seen = (
        (lambda self, **_: (self.seen(), {})),
        lambda self: self.observation_space.sample(),
    )

    def step(self, action):
        return self.seen(), 0, False, False, {}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"game": "CartPole-v1"}, "needs a goal game"),
        ({"game": NoRule}, "needs the method compute_reward"),
        ({"game": bit_flip_with(compute_reward=lambda *_: -1.0)}, "must take a batch"),
        (
            {"game": bit_flip_with(compute_reward=lambda _, a, b, info: a.ndim - 1 and info["x"])},
            r"failed in compute_reward\(\), on a batch",
        ),
        (
            {"game": BitFlip, "wrappers": ["gymnasium.wrappers:ClipReward(0, 1)"]},
            "paid 0 for a step, and its compute_reward gives -1",
        ),
        (
            {"game": register(type("Unkept", (Fare,), {"info": lambda *_: {"bill": Bill()}}))},
            r"cannot keep info\['bill'\], which is a Bill",
        ),
    ],
)
def test_a_game_that_cannot_relabel_is_refused_before_the_run(flags, message):
    with pytest.raises(UserError, match=message):
        NewRun.of("dqn", flags | {"hindsight": True})
