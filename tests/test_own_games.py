"""A user's own game and wrappers, from the command line, TOML and Python."""

import json
import shutil
import tomllib
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, FrameStackObservation, TimeLimit, TransformReward

import rlcli
from helpers import contents, read_csv
from in_process import SHORT, SHORT_FLAGS, cli, make_game, working_in
from rlcli import UserError
from rlcli.training.run import NewRun

MODULE = """
import gymnasium
import numpy as np

class Stairs(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, height=3):
        self.height = height

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.place += 1
        return np.full(1, self.place, "f4"), 1, self.place == self.height, False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.zeros((8, 8, 3), np.uint8)

class Times(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2, plus=0):
        super().__init__(env)
        self.factor, self.plus = factor, plus

    def reward(self, reward):
        return reward * self.factor + self.plus

class Careless(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return np.zeros(2)

def make():
    return Stairs(4)

def forgets(env=None):
    pass
"""
TOWER = f"""{MODULE}
class Drawn(Stairs):
    def __init__(self, render_mode=None):
        self.height, self.render_mode = 5, render_mode

gymnasium.register("Tower-v0", Drawn)
"""
WRAPPERS = ["stairs.py:Times(10, plus=1)", "stairs:Times"]  # a step pays 22


class Ladder(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, height=3):
        self.height = height

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return [0], {}

    def step(self, action):
        self.place += 1
        return [self.place], 1, self.place == self.height, False, {}


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "tower.py").write_text(TOWER)
    (tmp_path / "stairs.py").write_text(MODULE)
    with working_in(tmp_path):
        yield tmp_path
    gymnasium.registry.pop("Tower-v0", None)


def received(run):
    """Return a copy of a run, of which this process remembers nothing."""
    return shutil.copytree(run, f"{run}-copy")


def stored(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def score(command, run, *options):
    return shaped(json.loads(cli(command, "--checkpoint", run, "--episodes=2", "--json", *options)))


def shaped(report):
    """Return the return as the wrappers have it, if there are any."""
    return report["metrics"].get("shaped_return", report["mean"])


def scores_in_training(run):
    return {
        float(row.get("shaped_return", row["return"])) for row in read_csv(run / "episodes.csv")
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "name", "height"),
    [
        ("tower:tower", "tower:Tower-v0", 5),
        ("tower.py:Tower-v0", "{}/tower.py:Tower-v0", 5),
        ("stairs:Stairs", "stairs:Stairs", 3),
        ("stairs.py:Stairs(height=2)", "{}/stairs.py:Stairs(height=2)", 2),
    ],
)
def test_a_named_game_and_wrappers_are_tested_shown_and_resumed(project, game, name, height):
    wrappers = [f"--wrapper={each}" for each in WRAPPERS]
    cli("train", "a2c", "--game", game, *wrappers, *SHORT_FLAGS, "--out", "run")
    assert stored("run")["game"] == name.format(project)
    assert stored("run")["wrappers"] == [f"{project}/{WRAPPERS[0]}", WRAPPERS[1]]
    run = project / received("run")
    assert score("test", run) == score("display", run, "--best-frame=a.png") == 22 * height
    assert (project / "a.png").exists()
    cli("resume", run, "--steps", 48)
    assert len(read_csv(run / "episodes.csv")) == 2 * (24 // height)
    assert scores_in_training(run) == {22 * height}


@pytest.mark.slow
def test_files_are_found_from_any_folder_by_seeds_and_their_workers(project):
    lines = ['game = "stairs.py:Stairs"', f"wrappers = [{WRAPPERS[0]!r}]", "game_args.height = 2"]
    (project / "mine.toml").write_text("\n".join(lines))
    options = ["--config", "mine.toml", "--seeds", 2, "--workers", 1, "--out", "runs"]
    cli("train", "a2c", *options, *SHORT_FLAGS)
    (project / "elsewhere").mkdir()
    with working_in(project / "elsewhere"):
        cli("resume", received(project / "runs"), "--steps", 32)
    for run in (project / "runs-copy/seed-0", project / "runs-copy/seed-1"):
        assert [row["shaped_return"] for row in read_csv(run / "episodes.csv")] == ["22"] * 16


@pytest.mark.slow
def test_classes_from_python_are_stored_by_name(project):
    wrappers = [partial(TimeLimit, max_episode_steps=2), gymnasium.wrappers.RecordEpisodeStatistics]
    run = received(rlcli.train("a2c", partial(Ladder, 7), wrappers=wrappers, out="run", **SHORT))
    assert stored(run)["game"].endswith("test_own_games.py:Ladder(7)")
    report = rlcli.test(run, episodes=3)
    assert (report["returns"], report["truncated"]) == ([2, 2, 2], 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "workers"),
    [(lambda: Ladder(4), 1), (TimeLimit(Ladder(9), 4), 0)],
    ids=["function", "instance"],
)
def test_functions_and_instances_work_here_and_are_given_again_elsewhere(project, game, workers):
    wrappers = [lambda env: TransformReward(env, lambda reward: 3 * reward)]
    run = rlcli.train("a2c", game, wrappers=wrappers, out="run", workers=workers, **SHORT)
    assert shaped(rlcli.test(run)) == 12
    assert scores_in_training(run) == {12}
    copy = received(run)
    assert rlcli.load(copy).act([0]) in (0, 1)
    with pytest.raises(UserError, match=r"(?s)<lambda> cannot be brought back.*wrappers="):
        rlcli.test(copy, game=game)
    with pytest.raises(UserError, match=r"(?s)cannot be brought back.*game="):
        rlcli.resume(copy, steps=32, wrappers=wrappers)
    assert shaped(rlcli.test(copy, game=game, wrappers=wrappers)) == 12
    again = ["--game", "stairs:make", "--wrapper", "stairs:Times(3)"]
    assert score("test", copy, *again) == score("display", copy, *again) == 12
    cli("resume", copy, "--steps", 32, "--game", "stairs:make", "--wrapper", "stairs:Times(3)")
    assert len(read_csv(project / copy / "episodes.csv")) == 8
    with pytest.raises(UserError, match=r"The policy is for .*\(1,\).* now has .*\(2, 1\)"):
        rlcli.test(copy, game=game, wrappers=partial(FrameStackObservation, stack_size=2))


def test_each_environment_is_a_copy_of_an_instance():
    given = Ladder()
    envs = make_game(given).make_envs(2, workers=0)
    envs.reset(np.ones(2, bool), [0, 1])
    assert envs.step(np.zeros(2, np.int32)).observation.ravel().tolist() == [1, 1]
    assert not hasattr(given, "place")


def test_a_class_is_not_taken_for_gymnasiums_id_of_the_same_name(project):
    (project / "mine.py").write_text(MODULE.replace("Stairs", "Pendulum"))
    game = make_game("mine:Pendulum")
    assert game.action_space == make_game(game.name).action_space == Ladder.action_space


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Catch", "CartPole-v1"])
def test_a_compiled_game_is_stepped_from_python_under_a_wrapper(project, game):
    wrappers = ["stairs:Times(0, plus=5)", "gymnasium.wrappers:TimeLimit(3)"]
    run = rlcli.train("a2c", game, wrappers=wrappers, out="run", **SHORT)
    assert not json.loads((run / "run.json").read_text())["compiled"]
    report = rlcli.test(received(run), episodes=2)
    assert {shaped(report)} == scores_in_training(run) == {15}
    assert list(report["metrics"]) == [*["food"] * (game == "Catch"), "shaped_return"]


@pytest.mark.slow
def test_display_shows_the_very_episodes_of_test_on_a_jax_game_of_floats(project):
    game, limit = "rlcli.games.built_in.classic:Pendulum", {"max_episode_steps": 60}
    run = rlcli.train("a2c", game, game_args=limit, out="run", compiled=False, **SHORT)
    report = rlcli.test(run, episodes=9, deterministic=False)
    assert report["lengths"] == [60] * 9
    assert (
        json.loads(cli("display", "--checkpoint=run", "--episodes=9", "--sample", "--json"))
        == report
    )


def test_a_jax_game_is_compiled_without_being_registered(project):
    (project / "mine.py").write_text("from rlcli.games.built_in.forage import Catch as Mine")
    game = make_game("mine.py:Mine", {"observation": "pixels"})
    assert game.compiled and game.max_steps == 50 and game.observation_space.shape == (84, 84)


def test_wrappers_on_atari_keep_its_frames_lives_and_metrics():
    plain = make_game("Breakout", {"frame_size": 16})
    game = make_game("Breakout", {"frame_size": 16}, [partial(ClipReward, max_reward=0.5)])
    for same in ("args", "frames", "action_names", "max_steps", "renders"):
        assert getattr(game, same) == getattr(plain, same)
    assert game.protocol.startswith(plain.protocol) and "ClipReward" in game.protocol
    envs, random = game.make_envs(1, workers=0), np.random.default_rng(0)
    envs.reset(np.ones(1, bool), [0])
    steps = [envs.step(np.array([1]))]
    while not steps[-1].terminated:
        steps.append(envs.step(random.integers(4, size=1)))
    assert sum(step.discount[0] == 0 for step in steps) == steps[-1].metrics["lives_lost"] == 5
    assert 2 * sum(step.reward for step in steps) == steps[-1].metrics["points_won"] > 0
    assert steps[-1].observation.shape == (1, 4, 16, 16)


@pytest.mark.slow
def test_atari_is_learned_from_and_shown_through_a_wrapper_of_its_observations(project):
    flags = {"game_args": {"frame_size": 16, "max_frames": 80}, "convolutions": "2x8x8/8"}
    flags |= {"warmup_steps": 8, "replay_size": 64, "batch_size": 4, "workers": 1}
    wrapper = "gymnasium.wrappers:ReshapeObservation((2, 32, 16))"
    run = received(rlcli.train("dddqn", "Pong", wrappers=wrapper, out="run", **SHORT | flags))
    assert score("test", run) == score("display", run, "--best-frame=a.png") == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"game": "stairs:Stair"}, "Did you mean Stairs"),
        ({"game": "absent.py:Stairs"}, "There is no file absent.py"),
        ({"game": "stairs.py"}, "file.py:Class"),
        ({"game": "json:JSONDecoder"}, "not a subclass of gymnasium.Env"),
        ({"game": 5}, "not a subclass of gymnasium.Env"),
        ({"game": "stairs:forgets"}, "must return a gymnasium.Env .* not None"),
        ({"game": min}, "failed as it was made"),
        ({"game": "stairs:Stairs(height=tall)"}, "must be Python literals"),
        ({"game_args": {"hight": 2}}, "has no game argument 'hight'"),
        ({"game": gymnasium.make_vec("CartPole-v1", 2)}, "(?s)vector environment.*num_envs"),
        ({"wrappers": "Times"}, "Write module:Name"),
        ({"wrappers": "gymnasium.wrappers:FrameStack(4)"}, "Did you mean FrameStackObservation"),
        ({"wrappers": "stairs:Stairs"}, "not a subclass of gymnasium.Wrapper"),
        ({"wrappers": ClipReward(Ladder(), 0, 1)}, "not a subclass of gymnasium.Wrapper"),
        ({"wrappers": "stairs:Times(open('x', 'w'))"}, "must be Python literals"),
        ({"wrappers": "stairs:Times(facter=2)"}, "(?s)as it was made.*argument 'facter'"),
        ({"wrappers": FrameStackObservation}, "(?s)as it was made.*stack_size"),
        ({"wrappers": "stairs:forgets"}, "must return an environment"),
        ({"wrappers": "stairs:Careless"}, r"shape \(1,\), as its space says"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(project, flags, message):
    before = contents(project)
    with pytest.raises(UserError, match=message):
        NewRun.of("a2c", {"game": "stairs:Stairs"} | flags, out=project / "run")
    assert contents(project) == before
