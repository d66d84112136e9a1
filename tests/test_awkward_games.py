"""Environments as people write them, and what `rlcli check` says of them."""

import json
import random
import tomllib
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import tomli_w
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

import helpers
import rlcli
from helpers import read_csv
from in_process import SHORT, SHORT_FLAGS, cli, make_game, working_in
from probes import Outcome, ProbeEnv, register, settings_with
from rlcli import UserError
from rlcli.analysis.check import check_game
from rlcli.cli.flags import parse_game_args
from rlcli.cli.views.training_lines import greedy_lags
from rlcli.games import arguments
from rlcli.games.reader import checked_picture
from rlcli.plugins.importing import missing_module
from rlcli.rollout.episodes import Episode
from rlcli.spaces.spec import EnvSpec
from rlcli.spaces.stored import spec_from_json, spec_to_json
from rlcli.training.config import resolve
from rlcli.training.run import NewRun

VALIDATED = SHORT | {"validation_episodes": 2, "epoch_steps": 8}


class Echo(gymnasium.Env):
    """Repeat a bit, three times. Subclasses change how it is drawn or shown."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.bit = 3, self.draw()
        return self.show(), {}

    def step(self, action):
        reward, self.bit, self.left = float(action == self.bit), self.draw(), self.left - 1
        return self.show(), reward, not self.left, False, self.info()

    def draw(self):
        return int(self.np_random.integers(2))

    def show(self):
        return np.float32([self.bit])

    def info(self):
        return {}


class Shown(Echo):
    """The bit, times `size`, is the last number of an unbounded array."""

    def __init__(self, shape=(2,), size=1.0, noise=1.0):
        self.observation_space, self.size, self.noise = Box(-np.inf, np.inf, shape), size, noise

    def show(self):
        array = self.noise * self.np_random.random(self.observation_space.shape, np.float32)
        array.flat[-1] = self.size * (1 + self.bit)
        return array


class OneAtATime(Echo):
    alive, most = 0, 1

    def __init__(self):
        if type(self).alive == self.most:
            raise RuntimeError("no licence left")
        type(self).alive += 1

    def close(self):
        type(self).alive -= 1


def notices(game, **flags):
    return "\n".join(NewRun.of("a2c", {"game": game} | flags).notices)


@pytest.mark.slow
def test_a_table_of_large_and_tiny_numbers_is_learned(tmp_path):
    game = partial(Shown, (2, 2, 3), size=1e-5, noise=1e5)
    assert not notices(game)
    assert "vary by only" in notices(game, input_floor=0.1)
    flags = {"steps": 2000, "envs": 4, "rollout_steps": 8, "learning_rate": 0.02, "gamma": 0}
    run = rlcli.train("a2c", game, out=tmp_path, **SHORT | flags)
    assert rlcli.test(run)["mean"] == 3
    assert rlcli.load(run).act(game().reset(seed=0)[0]) in (0, 1)


@pytest.mark.parametrize(
    ("shape", "flags", "kind"),
    [
        ((4, 5, 3), {}, "vector"),
        ((4, 5, 3), {"images": "all"}, "image"),
        ((32, 32, 3), {}, "image"),
    ],
)
def test_a_small_unbounded_array_is_no_image_unless_a_run_says_so(shape, flags, kind):
    plan = NewRun.of("a2c", {"game": partial(Shown, shape)} | flags)
    assert plan.config.game.spec.parts.kind == kind
    # Released runs have no such key, and their weights are an image's.
    assert type(plan.config.settings).model_fields["images"].default == "all"


def test_a_scale_that_cannot_be_learned_is_named():
    with pytest.raises(UserError, match=r"observation reaches 2e\+20"):
        notices(partial(Shown, size=1e20))
    assert "learns badly" in notices(partial(Shown, noise=1e6), normalise_input=False)
    picture = partial(Shown, (32, 32, 3), noise=1e6)
    assert resolve("a2c", {"game": picture}).settings.input_gain < 1e-4
    assert "does nothing here" in notices(picture, normalise_input=True)
    assert not notices(picture, images="none") + notices(partial(Shown, noise=1e6))


class Briefed(Echo):
    observation_space = Dict(mission=Text(9), rest=Tuple([Text(2), Discrete(2)]))

    def show(self):
        return {"mission": "echo", "rest": ("a", self.bit)}


def test_a_part_that_no_network_takes_is_left_out():
    assert not notices(Briefed)
    stored = json.dumps(spec_to_json(EnvSpec(Briefed.observation_space, Discrete(2))))
    seen = spec_from_json(json.loads(stored)).from_env({"mission": "any", "rest": ("b", 1)})
    assert seen == {"rest": {"1": [1]}}


@pytest.mark.slow
def test_a_game_of_one_copy_is_refused_at_once_with_a_remedy_that_works(tmp_path):
    with pytest.raises(UserError, match=r"(?s)no licence left.*--envs 1 --validation-episodes 0"):
        rlcli.train("a2c", OneAtATime, out=tmp_path / "run", **VALIDATED | {"envs": 1})
    assert not list(tmp_path.iterdir())
    run = rlcli.train("a2c", OneAtATime, out=tmp_path / "run", **SHORT | {"envs": 1})
    assert rlcli.test(run, episodes=3)["lengths"] == [3, 3, 3]


@pytest.mark.slow
def test_validation_makes_do_with_the_copies_that_are_left(tmp_path):
    three = type("Three", (OneAtATime,), {"most": 3})
    run = rlcli.train("a2c", three, out=tmp_path / "three", **VALIDATED)
    assert [row["validation_episodes"] for row in read_csv(run / "progress.csv")] == ["2", "2"]
    two = type("Two", (OneAtATime,), {"most": 2})
    with pytest.raises(UserError, match="no licence left"):
        rlcli.train("a2c", two, out=tmp_path / "two", **VALIDATED)
    assert not (tmp_path / "two/episodes.csv").exists()


@pytest.mark.slow
def test_a_fault_in_validation_loses_no_training(tmp_path):
    class Fragile(Echo):
        broken, steps = True, 0

        def step(self, action):
            self.steps += 1
            assert not (self.broken and self.steps > 200)  # only validation plays one so long
            return super().step(action)

    with pytest.raises(UserError, match=r"(?s)AssertionError.*checkpoint is kept"):
        rlcli.train("a2c", Fragile, out=tmp_path / "a", **VALIDATED)
    assert json.loads((tmp_path / "a/run.json").read_text())["saved_step"] == 8
    assert rlcli.test(tmp_path / "a", episodes=1)["step"] == 8
    Fragile.broken = False
    runs = (
        rlcli.resume(tmp_path / "a"),
        rlcli.train("a2c", Fragile, out=tmp_path / "b", **VALIDATED),
    )
    resumed, unbroken = (
        [(row["loss"], row["validation_value"]) for row in read_csv(run / "progress.csv")]
        for run in runs
    )
    assert resumed == unbroken and len(resumed) == 2


class Unseeded(Echo):
    def __init__(self):
        self.bias = random.random()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.bias + np.random.random() + random.random(), *rest


@pytest.mark.slow
def test_a_seed_reaches_the_global_generators_and_leaves_the_scripts_draws_alone(tmp_path):
    def scores(name, seed, outside):
        np.random.seed(outside), random.seed(outside)
        run = rlcli.train("a2c", Unseeded, out=tmp_path / name, seed=seed, **VALIDATED)
        found = (run / "episodes.csv").read_text(), rlcli.test(run, episodes=3)["returns"]
        assert np.random.random() == np.random.RandomState(outside).random()
        assert random.random() == random.Random(outside).random()
        return found

    first = scores("a", seed=1, outside=7)
    assert first == scores("b", seed=1, outside=8)
    assert first[0] != scores("c", seed=2, outside=7)[0]


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (None, "gave None"),
        ("text", "a str"),
        (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "shape"),
        (np.full((2, 2, 3), 0.5), "from 0 to 1"),
        (np.full((2, 2, 3), 300), "from 300 to 300"),
        (np.full((2, 2, 3), np.nan), "from nan"),
    ],
)
def test_a_wrong_picture_is_named(picture, message):
    with pytest.raises(UserError, match=message):
        checked_picture(picture, "Mine")


class Configured(Echo):
    made_with: ClassVar = []

    def __init__(self, config=None, size=None):
        self.made_with.append({"config": dict(config), "size": size})
        self.cost = config.pop("cost")

    def info(self):
        return {"rewards": {"cost": self.cost}}

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, False, terminated, info


@pytest.mark.slow
def test_a_game_argument_is_the_same_everywhere_and_a_change_keeps_the_other_keys(tmp_path):
    game = register(Configured, kwargs={"config": {"cost": 1, "lane-count": 2}})
    flags = ["--game-arg=config.cost=4", "--game-arg=size=(3, None)", "--metrics=rewards.cost"]
    Configured.made_with.clear()
    cli("train", "a2c", "--game", game, *flags, *SHORT_FLAGS, "--out", tmp_path)
    cli("resume", tmp_path, "--steps=24", "--game-arg=config.cost=4")
    rlcli.load(tmp_path).make_env()
    assert rlcli.test(tmp_path)["metrics"] == {"rewards.cost": 4}
    wanted = {"config": {"cost": 4, "lane-count": 2}, "size": (3, None)}
    assert all(each == wanted for each in Configured.made_with)

    for change in ("config.lane-count=5", 'config={"lane-count": 5}'):
        shown = cli("test", "--checkpoint", tmp_path, "--episodes=2", "--game-arg", change)
        assert Configured.made_with[-1]["config"] == {"cost": 4, "lane-count": 5}
    assert "2 of 2 episodes reached the game's own time limit" in shown
    assert "were cut off" not in shown
    assert [rlcli.test(tmp_path, 2, max_steps=cap)["cut_off"] for cap in (2, 9)] == [2, 0]


literals = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.floats(-9, 9) | st.text("a$é", max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers(0, 2) | st.sampled_from("ab"), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(literals)
def test_any_literal_comes_back_from_toml_and_json(value):
    stored = arguments.storable({"x": value})
    for read in (tomllib.loads(tomli_w.dumps(stored)), json.loads(json.dumps(stored))):
        assert arguments.restored(read) == {"x": value}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": 1, "b": true}', {"a": 1, "b": True}),
        ("{'a': [1, None]}", {"a": [1, None]}),
        ("{a = 1}", {"a": 1}),
        ("{name}", "{name}"),
        ("(3)", "(3)"),
    ],
)
def test_a_table_is_read_in_any_usual_notation(text, value):
    assert parse_game_args([f"x={text}"]) == {"x": value}


def test_a_table_as_a_metric_names_its_keys():
    with pytest.raises(UserError, match=r"Name one of rewards\.cost"):
        notices(lambda: Configured({"cost": 1}), metrics="rewards")


@pytest.mark.slow
@pytest.mark.parametrize(("best_by", "pick"), [("luck", max), ("-luck", min)])
def test_the_best_checkpoint_may_be_chosen_by_a_metric(tmp_path, best_by, pick):
    lucky = type("Lucky", (Echo,), {"info": lambda self: {"luck": self.np_random.random()}})
    run = rlcli.train("a2c", lucky, out=tmp_path, best_by=best_by, **VALIDATED | {"steps": 48})
    best = pick(read_csv(run / "progress.csv"), key=lambda row: float(row["validation_luck"]))
    assert rlcli.test(run, episodes=1)["step"] == int(best["step"])


def test_only_a_known_package_is_offered_for_a_missing_module():
    assert "pip" not in str(missing_module("game", ModuleNotFoundError(name="my_helpers")))
    assert "pip install pyyaml" in str(missing_module("game", ModuleNotFoundError(name="yaml")))


@pytest.mark.parametrize(
    ("greedy", "sample", "lags"),
    [
        ([1, 1], False, True),
        ([9, 9], False, False),
        ([-30, 30], False, False),
        ([1, 1], True, False),
    ],
)
def test_sampling_is_suggested_when_greedy_play_is_far_worse(greedy, sample, lags):
    drawn, greedy = ([Episode(x, 1, False, {}) for x in each] for each in ([9, 10, 11], greedy))
    settings = settings_with("a2c", test_sample=sample)
    epoch = SimpleNamespace(episodes=drawn, validation=SimpleNamespace(episodes=greedy))
    assert greedy_lags(settings, epoch) == lags


class Shares(Echo):
    bits: ClassVar = [0]

    def reset(self, *, seed=None, options=None):
        self.bits[0] = seed or 0
        return super().reset(seed=seed)

    def draw(self):
        self.bits[0] += 1
        return self.bits[0] // 3 % 2


class Blind(Echo):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def render(self):
        return None


class Restless(Echo):
    def draw(self):
        return int(np.random.default_rng().integers(2))


@pytest.mark.parametrize(
    ("game", "key", "words"),
    [
        (Shares, "problems", "share their state"),
        (Blind, "problems", "render() gave None"),
        (partial(Shown, size=1e20), "problems", "too large"),
        (Restless, "notices", "A seed does not repeat"),
        (OneAtATime, "notices", "no licence left"),
        (Briefed, "left_out", "observation.mission"),
        (type("Wide", (Echo,), {"show": lambda _: np.float32([7])}), "gymnasium_checker", "space"),
    ],
)
def test_check_finds_a_fault(game, key, words):
    assert words in " ".join(check_game(game, {}, ())[key])
    assert not check_game(Echo, {}, ())[key]


@pytest.mark.slow
def test_check_reports_what_an_agent_would_see(tmp_path):
    shown = helpers.rlcli("check", "--game", "Taxi", cwd=tmp_path).stdout
    for words in ("one-hot, 500 inputs", "allows", " pixels", "steps/s"):
        assert words in shown
    report = json.loads(cli("check", "--game=Pendulum-v1", "--game-arg=g=5", "--json"))
    assert report["observation"][0]["shape"] == [3] and report["seed_repeats"]
    assert report["agents"] == ["a2c", "ppo", "td3", "sac"]


def test_constants_and_wrapper_functions_count_among_a_games_sources(tmp_path):
    (tmp_path / "params.py").write_text("BONUS = 1")
    (tmp_path / "shape.py").write_text("from params import BONUS\ndef shaped(env): return env")
    with working_in(tmp_path):
        sources = make_game("CartPole-v1", wrappers=["shape.py:shaped"]).sources
    assert sources.keys() == {"params.py", "shape.py"}


class Lanes(ProbeEnv):
    def __init__(self, config={"duration": 4, "lanes": 3}):  # noqa: B006
        super().__init__(lambda *_: Outcome(0, config["lanes"]))


def test_a_dotted_argument_keeps_the_other_keys_of_a_constructors_default():
    game = resolve("a2c", {"game": Lanes, "game_args": {"config.duration": 3}}).game
    assert game.args == {"config": {"duration": 3, "lanes": 3}}


def test_an_offset_that_swallows_the_signal_is_named():
    def make():
        space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        env = ProbeEnv(lambda _, action: Outcome(action, 0))
        return gymnasium.wrappers.TransformObservation(env, lambda x: x.astype(float) + 1e9, space)

    (notice,) = NewRun.of("a2c", {"game": make}).notices
    assert "stays near 1e+09" in notice and "subtract its offset" in notice
