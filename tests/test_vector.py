"""A vector environment as a game, in each of Gymnasium's three autoreset modes."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import rlcli
from helpers import contents, read_csv
from kills import ending
from probes import group_of
from rlcli import UserError, rl
from rlcli.analysis.check import check_game
from rlcli.games import action_log
from rlcli.runs import folder
from rlcli.training.run import NewRun

pytestmark = pytest.mark.slow
NEXT_STEP, SAME_STEP, DISABLED = MODES = list(AutoresetMode)
SMALL = {"envs": 3, "rollout_steps": 8, "hidden": [4], "validation_episodes": 2}


class Countdown(gymnasium.Env):
    """It shows the steps that are left, pays 1 for each, and allows only that number's parity."""

    observation_space, action_space, price = Dict(left=Box(0, 9, (1,))), Discrete(2), 1
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def look(self):
        mask = np.array([1 - self.left % 2, self.left % 2], np.int8)
        return {"left": np.float32([self.left])}, {"action_mask": mask, "began": self.began}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.began = int(self.np_random.integers(1, 6))
        return self.look()

    def step(self, action):
        assert action == self.left % 2
        self.left -= 1
        seen, info = self.look()
        return seen, self.price, self.left == 0 and self.began < 4, self.left == 0, info

    def render(self):
        return np.full((2, 2, 3), 10 * self.began, np.uint8)


def countdowns(mode, num_envs, render_mode=None):
    batch = SyncVectorEnv([Countdown] * num_envs, autoreset_mode=mode)
    batch.render_mode = render_mode
    return batch


class Lockstep(VectorEnv):
    """A batch in NumPy, whose rows all end after four steps. Row n pays n + 1."""

    metadata = {"autoreset_mode": SAME_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = Box(0, 9, (1,)), Box(0, 5, (1,))

    def __init__(self, num_envs=2):
        self.num_envs, self.price = num_envs, 1
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros((self.num_envs, 1), np.float32)
        return self.time, {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.time += 1
        over, info = self.time[:, 0] == 4, {}
        if over.all():
            info = {"final_obs": self.time}
            self.reset()
        return self.time, self.price * (1.0 + np.arange(self.num_envs)), over < 0, over, info


@pytest.mark.parametrize("mode", MODES)
def test_a_rollout_holds_the_real_steps_and_marks_the_fillers(mode):
    flags = SMALL | {"game": partial(countdowns, mode), "rollout_steps": 40, "metrics": "began"}
    with closing(group_of(NewRun.of("a2c", flags)).engine()) as engine:
        rollout, episodes, *_ = engine._collect()
    assert (rollout.valid is not None) == (mode == NEXT_STEP)
    valid = np.ones((40, 3), bool) if rollout.valid is None else rollout.valid
    real = rl.take(rollout, valid)
    before, after = (
        x.observation["left"].ravel() for x in (real.observation, real.next_observation)
    )
    assert (before - 1 == after).all() and (real.reward == 1).all()
    assert ((after == 0) == real.done).all() and not (real.terminated & real.truncated).any()
    assert real.terminated.any() and real.truncated.any()
    assert (valid[1:] == ~(rollout.done & valid & (mode == NEXT_STEP))[:-1]).all()
    assert all(e.score == e.length == e.metrics["began"] for _, e in episodes)
    assert episodes[-1][0] <= valid.sum()


@pytest.mark.parametrize("mode", MODES)
def test_it_counts_real_steps_and_resumes_exactly(tmp_path, mode, monkeypatch):
    monkeypatch.setattr(action_log, "LONG_LOG", 40)  # so that the batch is seeded again
    settings = SMALL | {"steps": 400, "epoch_steps": 100, "learning_rate_decay": 0}
    train = partial(rlcli.train, "a2c", partial(countdowns, mode), **settings)
    whole = train(out=tmp_path / "whole")
    part = train(out=tmp_path / "part", steps=200)
    (resumed,), (unbroken,) = ending(rlcli.resume(part, steps=400)).values(), ending(whole).values()
    assert all(resumed[key] == unbroken[key] for key in ("record", "episodes", "last"))
    played = sum(int(row["length"]) for row in read_csv(whole / "episodes.csv"))
    assert 0 <= folder.record(whole)["step"] - played <= 4 * 3 * 4  # those cut short, or under way

    many, few = (rlcli.test(whole, episodes=count) for count in (20, 4))
    assert many["returns"][:4] == few["returns"] and many["returns"] == many["lengths"]
    assert len(set(many["returns"])) > 2


def test_display_shows_the_episodes_that_test_plays(tmp_path):
    from rlcli.evaluation.evaluation import Evaluation
    from rlcli.evaluation.settings import PlaySettings
    from rlcli.runs.parts import Parts

    run = rlcli.train("a2c", partial(countdowns, NEXT_STEP), out=tmp_path, steps=24, **SMALL)
    evaluation = Evaluation.open(run, PlaySettings(episodes=5, seed=0), Parts())
    last = [scene for scene in evaluation.scenes() if scene.over]
    assert [scene.episode for scene in last] == evaluation.episodes()
    assert [scene.picture.max() for scene in last] == [10 * x.episode.length for x in last]


def test_an_id_with_only_a_vector_entry_point_is_scored_on_all_its_rows(tmp_path):
    gymnasium.register("Lockstep-v0", vector_entry_point=Lockstep)

    def dearer(epoch):
        epoch.envs.set_attr("price", 10)
        assert epoch.envs.get_attr("price") == (10, 10, 10)

    settings = SMALL | {"steps": 48, "epoch_steps": 24, "callbacks": dearer}
    run = rlcli.train("ppo", "Lockstep-v0", out=tmp_path, **settings)
    returns = [float(row["return"]) for row in read_csv(run / "episodes.csv")]
    assert returns == [4, 8, 12] * 2 + [40, 80, 120] * 2
    assert rlcli.test(run, episodes=5)["returns"] == [4, 8, 12, 4, 8]
    assert rlcli.test(run, episodes=4, max_steps=3)["returns"] == [3, 6, 9, 3]
    assert check_game("Lockstep-v0", {}, ())["rewards"] == [1, 1]


def broken(**members):
    return type("Broken", (Lockstep,), members)


def changed_step(change):
    return broken(step=lambda self, actions: change(list(Lockstep.step(self, actions))))


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (broken(metadata={}), r"(?s)next-step.*step\(\).*autoreset_mode"),
        (broken(metadata={"autoreset_mode": "soon"}), "autoreset_mode"),
        (broken(__init__=lambda self, num_envs: Lockstep.__init__(self, 7)), "num_envs is 7"),
        (broken(__init__=lambda self: Lockstep.__init__(self)), "as num_envs"),
        (
            broken(
                single_action_space=None,
                __init__=lambda s, num_envs: setattr(s, "num_envs", num_envs),
            ),
            "no single_action_space",
        ),
        (broken(reset=lambda self, **_: (np.zeros(1), {})), r"reset\(\) gave observations of"),
        (changed_step(lambda x: x[:4]), r"step\(\) must return"),
        (changed_step(lambda x: [x[0], 1.0, *x[2:]]), r"step\(\).*reward has the shape"),
        (changed_step(lambda x: [x[0], x[1] * np.nan, *x[2:]]), "reward is nan"),
        (changed_step(lambda x: [*x[:4], {}]), r"step\(\).*final_obs"),
        (Lockstep(), "function that takes num_envs"),
    ],
)
def test_a_broken_batch_is_named_before_any_file_is_written(tmp_path, game, message):
    with pytest.raises(UserError, match=message):
        rlcli.train("ppo", game, out=tmp_path / "run", **SMALL)
    assert not contents(tmp_path)
