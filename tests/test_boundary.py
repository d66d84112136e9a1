"""Games that differ from rlcli's own in ways that could give wrong scores, or lose a run."""

import json
import os
import random
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, Text

import rlcli
from helpers import contents, read_csv
from helpers import rlcli as command
from in_process import SHORT, SHORT_FLAGS, cli, working_in
from kills import ending
from rlcli import UserError
from rlcli.rollout.seeds import Stream
from rlcli.runs import folder
from rlcli.training.config import resolve

pytestmark = pytest.mark.slow
VALIDATED = SHORT | {"validation_episodes": 2}
EXAMPLES = Path(__file__).parent.parent / "examples"


class Gauge(gymnasium.Env):
    """Say whether a reading from 1,000 to 1,100 is high. Each of `length` answers pays `price`."""

    observation_space, action_space = Box(1000, 1100, (1,)), Discrete(2)

    def __init__(self, length=4, price=1):
        self.length, self.price = length, price

    def look(self):
        self.reading = self.np_random.uniform(1000, 1100)
        return np.float32([self.reading])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        self.time, reward = self.time + 1, self.pay(action)
        return self.look(), reward, self.time == self.length, False, {}

    def pay(self, action):
        return self.price * float(action == (self.reading > 1050))


class Wage(Gauge):
    def pay(self, action):
        return self.price

    def raise_by(self, amount):
        self.price += amount


def returns(run):
    return [float(row["return"]) for row in read_csv(run / "episodes.csv")]


def test_a_game_on_recorded_data_is_tested_and_validated_as_one_copy_would_play_it(tmp_path):
    class Ledger(Gauge):
        page = 0

        def pay(self, action):  # nothing shows that it has moved on until an episode ends
            self.page += self.time == 3
            return self.page * (self.time == 3)

    settings = VALIDATED | {"steps": 32, "epoch_steps": 16}
    run = rlcli.train("a2c", Ledger, out=tmp_path / "one", **settings)
    assert rlcli.test(run, episodes=10)["returns"] == list(range(1, 11))
    assert [row["validation_reward"] for row in read_csv(run / "progress.csv")] == ["1.5", "1.5"]

    def batch(num_envs):
        return gymnasium.vector.SyncVectorEnv([Ledger] * num_envs)

    run = rlcli.train("a2c", batch, out=tmp_path / "batch", stop_at=1, stop_episodes=8, **settings)
    assert rlcli.test(run, episodes=10)["returns"] == list(range(1, 11))
    assert folder.record(run)["best_validation_reward"] == 5.5  # of 10 pages, none twice


def as_cleanrl_does():
    env = wrappers.NormalizeObservation(Gauge())
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: np.clip(x, -10, 10))


def test_normalisers_become_the_policys_own_and_go_into_its_export(tmp_path):
    settings = {"steps": 4096, "envs": 8, "learning_rate": 0.01, "hidden": [8], "gamma": 0}
    run = rlcli.train("a2c", as_cleanrl_does, out=tmp_path / "run", **settings)
    few, many = (rlcli.test(run, episodes=count) for count in (5, 100))
    assert few["returns"] == many["returns"][:5] and 3.6 < many["mean"] <= 4
    assert set(returns(run)) <= {0, 1, 2, 3, 4}
    cli("export", "--checkpoint", run, "--out", tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(None, {"observation": np.float32([[1020], [1080]])})[0].tolist() == [0, 1]


class Clips(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation.clip(-5, 5), *rest


def test_a_wrapper_that_needs_normalised_values_is_refused_and_one_that_stacks_is_kept():
    normalised = [
        wrappers.NormalizeObservation,
        partial(wrappers.FrameStackObservation, stack_size=2),
    ]
    config = resolve("a2c", {"game": Gauge, "wrappers": normalised, "preset": "original"})
    assert config.settings.normalise_input and config.game.make_env().reset()[0].min() >= 1000
    squashed = partial(wrappers.TransformObservation, func=np.tanh, observation_space=None)
    with pytest.raises(UserError, match="Apply TransformObservation first"):
        resolve("a2c", {"game": Gauge, "wrappers": [*normalised, squashed]})
    with pytest.raises(UserError, match="Apply Clips first"):
        resolve("a2c", {"game": Gauge, "wrappers": [*normalised, Clips]})


class Bonus(gymnasium.Wrapper):
    """Takes two steps at a time, and adds 100."""

    def step(self, action):
        first, (observation, second, *rest) = self.env.step(action)[1], self.env.step(action)
        return observation, first + second + 100, *rest


def test_the_score_is_what_the_game_pays_and_the_shaped_return_stands_beside_it(tmp_path):
    run = rlcli.train("a2c", Wage, out=tmp_path, wrappers=[Bonus], **VALIDATED)
    assert {(x["return"], x["shaped_return"]) for x in read_csv(run / "episodes.csv")} == {
        ("4", "204")
    }
    (row,) = read_csv(run / "progress.csv")
    assert (row["validation_reward"], row["validation_shaped_return"]) == ("4", "204")
    report = rlcli.test(run, episodes=2)
    assert (report["mean"], report["metrics"]) == (4, {"shaped_return": 204})


class Direct(gymnasium.Wrapper):
    def step(self, action):
        return self.unwrapped.step(action)


def rewrapped(env):
    return wrappers.TransformReward(wrappers.TimeLimit(env.unwrapped, 9), lambda reward: 50)


@pytest.mark.parametrize("wrapper", [Direct, rewrapped])
def test_so_it_is_when_a_wrapper_reaches_past_the_others(tmp_path, wrapper):
    assert set(returns(rlcli.train("a2c", Wage, out=tmp_path, wrappers=wrapper, **SHORT))) == {4}


def with_mission(mission):
    space = Dict(reading=Gauge.observation_space, mission=Text(9))
    return wrappers.TransformObservation(
        Gauge(), lambda x: {"reading": x, "mission": mission(x)}, space
    )


def test_text_that_stays_is_left_out_and_text_that_changes_is_refused_by_name(tmp_path):
    run = rlcli.train("a2c", partial(with_mission, lambda _: "go"), out=tmp_path / "same", **SHORT)
    assert folder.record(run)["notices"] == []
    telling = partial(with_mission, lambda x: "high" if x[0] > 1050 else "low")
    with pytest.raises(UserError, match=r"observation\.mission changed from"):
        rlcli.train("a2c", telling, out=tmp_path / "run", **SHORT)
    assert not (tmp_path / "run").exists()


class Cards(gymnasium.Env):
    """Play each of four cards once. The mask is a part of the observation."""

    observation_space, action_space = Dict(action_mask=Box(0, 1, (4,))), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.hand, self.time = np.ones(4, np.float32), 0
        return {"action_mask": self.hand}, {}

    def step(self, action):
        reward, self.hand[action], self.time = float(self.hand[action]), 0, self.time + 1
        return {"action_mask": self.hand}, reward, self.time == 4, False, {}


def test_a_mask_in_the_observation_is_obeyed_everywhere(tmp_path):
    run = rlcli.train("a2c", Cards, out=tmp_path / "run", **SHORT | {"steps": 64})
    assert set(returns(run)) == set(rlcli.test(run)["returns"]) == {4}
    hands = np.eye(4, dtype=np.float32)
    assert [rlcli.load(run).act({"action_mask": hand}) for hand in hands] == [0, 1, 2, 3]
    cli("export", "--checkpoint", run, "--out", tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(None, {"observation.action_mask": hands})[0].tolist() == [0, 1, 2, 3]
    free = rlcli.train("a2c", Cards, out=tmp_path / "free", action_masks=False, **SHORT)
    assert min(returns(free)) < 4


class Board(Cards):
    observation_space = Dict(action_mask=Box(0, 1, (2, 2)))

    def reset(self, **_):
        super().reset()
        return {"action_mask": self.hand.reshape(2, 2)}, {}

    def step(self, action):
        return {"action_mask": self.hand.reshape(2, 2)}, *super().step(action)[1:]


class Late(Cards):
    observation_space = Box(0, 1, (4,))

    def reset(self, **_):
        return super().reset()[0]["action_mask"], {}

    def step(self, action):
        seen, *outcome, _ = super().step(action)
        return self.hand, *outcome, seen


@pytest.mark.parametrize("game", [Board, Late, lambda: wrappers.FlattenObservation(Cards())])
def test_a_mask_is_found_wherever_it_is(tmp_path, game):
    assert set(returns(rlcli.train("a2c", game, out=tmp_path, **SHORT | {"steps": 64}))) == {4}


def test_a_long_game_that_ends_by_itself_is_validated_whole(tmp_path):
    run = rlcli.train(
        "a2c", partial(Wage, 10_500), out=tmp_path, **SHORT | {"validation_episodes": 1}
    )
    assert folder.record(run)["best_validation_reward"] == 10_500


AWKWARD = """
import ctypes, os, random, threading
import gymnasium, numpy as np

LOCK = threading.Lock()
os.chdir(os.path.join(os.path.dirname(__file__), "model"))
print("imported")

class Plant(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        ctypes.CDLL(None).puts(b"engine ready")

    def reset(self, *, seed=None, options=None):
        self.time, self.price = 0, float(open("price.txt").read())
        return [0], {}

    def step(self, action):
        self.time += 1
        with LOCK:  # it draws only late in an episode
            noise = np.random.normal() + random.random() if self.time > 2 else 0
        return [0], self.price + noise, self.time == 5, False, {}

class Idle(gymnasium.Wrapper):
    pass
"""


def test_a_game_that_locks_talks_changes_folder_and_draws_from_global_generators(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/price.txt").write_text("2")
    (tmp_path / "plant.py").write_text(AWKWARD)
    own = "--game", "plant.py:Plant", "--wrapper", "plant.py:Idle"
    train = "train", "a2c", *own, *SHORT_FLAGS, "--learning-rate-decay=0", "--epoch-steps=16"
    assert "Run: whole" in command(*train, "--steps=48", "--out=whole", cwd=tmp_path).stdout
    command(*train, "--workers=2", cwd=tmp_path)
    command("resume", "--steps=48", cwd=tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    assert folder.record(run)["exact"] and returns(run) == returns(tmp_path / "whole")
    assert len(set(returns(run))) == 8
    shown = command("test", "--json", "--video=seen.gif", "--episodes=1", cwd=tmp_path)
    assert json.loads(shown.stdout)["lengths"] == [5] and "engine ready" in shown.stderr
    assert json.loads(command("check", *own, "--json", cwd=tmp_path).stdout)["global_random"]
    assert (tmp_path / "seen.gif").exists()
    assert [path.name for path in contents(tmp_path / "model")] == ["price.txt"]


def test_a_game_leaves_the_scripts_own_generators_alone(tmp_path):
    class Noisy(Gauge):
        def pay(self, action):
            return np.random.rand() + random.random()

    random.seed(1), np.random.seed(1)
    expected = random.random(), np.random.rand()
    random.seed(1), np.random.seed(1)
    rlcli.test(rlcli.train("a2c", Noisy, out=tmp_path, **VALIDATED), episodes=1)
    assert (random.random(), np.random.rand()) == expected


def test_a_script_stays_in_its_folder_and_a_game_keeps_its_cached_gaussian(tmp_path):
    class Moves(Gauge):
        def pay(self, action):
            os.chdir(tmp_path / "model")
            return np.random.normal()

    (tmp_path / "model").mkdir()
    with working_in(tmp_path):
        runs = [rlcli.train("a2c", Moves, out=name, **SHORT) for name in "ab"]
        assert runs == [Path("a"), Path("b")] and not contents(tmp_path / "model")
        expected = np.random.RandomState(Stream.TEST.seed(0)).normal(size=4).sum()
        assert rlcli.test("b", episodes=1)["mean"] == pytest.approx(expected)


def test_resume_calls_no_method_again_and_needs_no_attribute_before_a_reset(tmp_path):
    class Diary(Wage):
        def write(self, path):
            Path(path).write_text(str(self.reading))

    def note(epoch):
        epoch.envs.get_attr("reading"), epoch.envs.set_attr("time", 1)
        epoch.envs.call("write", tmp_path / f"{epoch.step}.txt")

    settings = SHORT | {"steps": 48, "epoch_steps": 16, "callbacks": note}
    run = rlcli.train("a2c", Diary, out=tmp_path / "run", **settings)
    (tmp_path / "16.txt").unlink()
    assert (
        folder.record(rlcli.resume(run, steps=64))["exact"] and not (tmp_path / "16.txt").exists()
    )


def promote(epoch):
    epoch.envs.set_attr("length", [3, 5])
    epoch.envs.call("raise_by", amount=np.float64(10))
    assert epoch.envs.get_attr("price") == (1 + epoch.step // 16 * 10,) * 2


@pytest.mark.parametrize("workers", [0, 2])
def test_a_curriculum_reaches_training_alone_and_resume_restores_it(tmp_path, workers):
    settings = VALIDATED | {"epoch_steps": 16, "learning_rate_decay": 0, "callbacks": promote}
    train = partial(rlcli.train, "a2c", Wage, validation_game_args={"price": 7}, **settings)
    whole, part = (
        train(out=tmp_path / "whole", steps=64),
        train(out=tmp_path / "part", steps=32, workers=workers),
    )
    rlcli.resume(part, steps=64)
    assert folder.record(part)["exact"] and returns(part) == returns(whole)
    assert returns(whole)[:6] == [4, 4, 4, 4, 33, 55]
    assert {row["validation_reward"] for row in read_csv(part / "progress.csv")} == {"28"}
    assert rlcli.test(part, episodes=1)["mean"] == 28
    assert rlcli.test(part, episodes=1, game_args={"length": 2})["mean"] == 14


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (lambda epoch: epoch.envs.set_attr("prize", 2), "Did you mean price"),
        (lambda epoch: epoch.envs.set_attr("price", [1, 2, 3]), "3 values for 2"),
        (lambda epoch: epoch.envs.set_attr("price", object()), "could not repeat"),
    ],
)
def test_a_mistake_in_a_curriculum_is_named(tmp_path, callback, message):
    with pytest.raises(UserError, match=message):
        rlcli.train("a2c", Wage, out=tmp_path, callbacks=callback, **SHORT)


def test_the_example_of_a_curriculum_reaches_a_game_that_is_otherwise_compiled(tmp_path):
    settings = VALIDATED | {"steps": 32, "epoch_steps": 16}
    with working_in(EXAMPLES):
        run = rlcli.train(
            "a2c", "CartPole-v1", out=tmp_path, callbacks="curriculum.py:shorter_pole", **settings
        )
    assert not folder.record(run)["compiled"] and folder.has_finished(run)


def test_a_game_that_fails_within_a_rollout_loses_none_before_it(tmp_path):
    class Flaky(Gauge):
        steps_left = np.inf

        def pay(self, action):
            Flaky.steps_left -= 1
            assert Flaky.steps_left, "lost the connection"
            return super().pay(action)

    def arm(epoch):
        Flaky.steps_left = 21 if epoch.step == 32 else np.inf

    settings = SHORT | {"steps": 96, "epoch_steps": 32}
    whole = rlcli.train("a2c", Flaky, out=tmp_path / "whole", **settings)
    with pytest.raises(UserError, match="lost the connection"):
        rlcli.train("a2c", Flaky, out=tmp_path / "run", callbacks=arm, **settings)
    assert folder.record(tmp_path / "run")["saved_step"] == 48
    assert ending(rlcli.resume(tmp_path / "run")) == ending(whole)


def test_a_jax_game_whose_observation_its_space_cannot_hold_is_refused(tmp_path):
    class Overflow(rlcli.JaxGame):
        observation_space, action_space, max_steps = Box(0, 255, (1,), np.uint8), Discrete(2), 9

        def reset(self, key):
            return 0

        def step(self, state, action, key):
            return state + 100, 0.0, False

        def observe(self, state):
            return state[None]

    with pytest.raises(UserError, match="outside its space"):
        rlcli.train("a2c", Overflow, out=tmp_path, **SHORT)
