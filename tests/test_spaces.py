"""Any observation space, and the action spaces that agents take."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcli
from in_process import make_game
from probes import TWO_ACTIONS, agent_for, register
from rlcli import UserError
from rlcli.rl import Image
from rlcli.spaces.actions import action_spec
from rlcli.spaces.observations import as_arrays, map_parts
from rlcli.spaces.spec import EnvSpec
from rlcli.spaces.stored import spec_from_json, spec_to_json
from rlcli.training.run import NewRun


class Noise(gymnasium.Env):
    def __init__(self, observations, actions=TWO_ACTIONS):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1, False, False, {}


def game_of(*spaces):
    return register(lambda: Noise(*spaces), max_episode_steps=5)


shapes = st.lists(st.integers(1, 14), max_size=4).map(tuple)
leaves = st.one_of(
    st.builds(Box, st.just(0), st.just(9), shapes, st.sampled_from(["u1", "i8", "f4", "f8"])),
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.just(MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 0]])),
    st.builds(MultiBinary, st.sampled_from([1, 3, [2, 2]])),
)
spaces = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=3).map(Dict)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@given(spaces, st.sampled_from(["dqn", "ppo"]))
def test_an_agent_can_act_on_any_space(space, name):
    spec = make_game(game_of(space)).spec
    adapter, key = agent_for(spec, name), jax.random.key(0)
    observation = spec.from_env(space.sample())

    def first_decision():
        weights = adapter.eval_weights(adapter.agent.init(key))
        batch, carry = jax.tree.map(lambda x: x[None], observation), adapter.initial_carry(1)
        return adapter.agent.act(weights, batch, carry, key[None], epsilon=0, sample=False)

    assert jax.eval_shape(first_decision).scores.shape == (1, 2)
    blank = jax.eval_shape(spec.zero_observation)
    assert jax.tree.all(
        jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), blank, observation)
    )


bounds = st.sampled_from([(-np.inf, np.inf), (0, np.inf), (-0.1, 1e-30), (0.1, 0.1)])
uneven_boxes = st.builds(
    lambda pairs, dtype: Box(*np.array(pairs, dtype).T, dtype=dtype),
    st.lists(bounds, min_size=1, max_size=4),
    st.sampled_from([np.float16, np.float32, np.float64]),
)
odd_spaces = st.sampled_from(
    [Box(0, 1, (2,), bool), Box(-np.inf, np.inf, (2,), int), Dict({3: Discrete(2), 1: Box(0, 1)})]
)
action_spaces = st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)) | st.just(
    Box(np.array([[0.1, -3]]), np.array([[0.3, 7]]), dtype=float)
)


@settings(max_examples=100)
@given(spaces | uneven_boxes | odd_spaces, action_spaces)
def test_spaces_come_back_from_json_exactly(space, actions):
    def describe(leaf):
        names = ("low", "high", "start") if isinstance(leaf, Box) else ("start",)
        return leaf.shape, leaf.dtype, [getattr(leaf, name, None) for name in names]

    spec = EnvSpec(space, actions)
    back = spec_from_json(json.loads(json.dumps(spec_to_json(spec), allow_nan=False)))
    assert back.fits(spec)
    for ours, theirs in ((space, back.observation_space), (actions, back.action_space)):
        np.testing.assert_equal(map_parts(describe, theirs), map_parts(describe, ours))
    observation = space.sample()
    np.testing.assert_equal(back.from_env(observation), spec.from_env(observation))


def test_stacked_frames_come_back_and_an_even_bound_is_stored_once():
    stored = spec_to_json(EnvSpec(Box(0, 255, (4, 84, 84), np.uint8), TWO_ACTIONS, frames=4))
    assert len(json.dumps(stored)) < 200
    assert (spec_from_json(stored).stack, spec_from_json(stored).parts.shape) == (4, (84, 84))


NESTED = Dict(
    {
        "camera/é": Box(0, 255, (9, 13, 3), np.uint8),
        "rest": Tuple([Discrete(3, start=5), Dict(on=MultiBinary(2), at=Box(-1, 1, (), float))]),
        "moves": MultiDiscrete([2, 3]),
    }
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "actions", "own"),
    [
        ("dqn", Discrete(3, start=1), {"preset": "original", "replay_size": 99, "warmup_steps": 8}),
        ("a2c", Box(-1, np.array([[1.0, 5]]), dtype=float), {"preset": "original"}),
    ],
)
def test_a_nested_space_is_learned_from_saved_and_played(tmp_path, agent, actions, own):
    short = {"steps": 40, "validation_episodes": 1}
    policy = rlcli.load(rlcli.train(agent, game_of(NESTED, actions), out=tmp_path, **short | own))
    observation, _ = policy.make_env().reset(seed=0)
    assert actions.contains(policy.act(observation))
    assert policy.value(dict(reversed(observation.items()))) == policy.value(observation)


def test_the_order_of_channels_does_not_matter():
    picture = np.arange(3 * 10 * 12).reshape(3, 10, 12)
    for given_as in (picture, picture.transpose(1, 2, 0)):
        assert make_game(game_of(Box(0, 999, given_as.shape))).spec.parts.kind == "image"
        image = Image(given_as[None, None], mean=0 * given_as[None, None])
        np.testing.assert_array_equal(image.channels_first().pixels[0, 0], picture)


def test_an_observation_is_copied_and_its_categories_count_from_zero():
    space, buffer = Tuple([Box(0, 9, (1,)), Discrete(3, start=-1)]), np.ones(1, np.float32)
    arrays = as_arrays(space, (buffer, -1))
    buffer[0] = 9
    assert (arrays["0"].tolist(), arrays["1"].tolist()) == ([1], 0)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(0, 1, (2,)), [0, 0, 0], r"of shape \(2,\)"),
        (Box(0, 1, (2,)), [0, np.inf], r"not finite: inf at \[1\]"),
        (Box(0, 1, (2,)), [0, 1e300], "cannot hold"),
        (Box(0, 1, (2,)), ["a", "b"], "does not fit"),
        (Discrete(2), 2, "outside its space"),
        (Dict(a=Discrete(2)), {"b": 0}, "KeyError"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(space, observation, message):
    with pytest.raises(UserError, match=message):
        as_arrays(space, observation)


def test_a_continuous_choice_is_clipped_and_stretched_over_the_box():
    space = Box(np.array([0, 10, -4.0]), np.array([1, 20, 4.0]), dtype=float)
    assert action_spec(space).to_env(np.array([-7, 0.5, 1])).tolist() == [0, 17.5, 4]


@pytest.mark.parametrize(
    ("agent", "game", "message"),
    [
        *(
            (name, "Pendulum-v1", "Use sac or td3 or ppo or a2c")
            for name in ("dddqn", "dqn", "a3c", "pg")
        ),
        ("ppo", game_of(Discrete(2), Tuple([Discrete(2)])), "No agent can act in Tuple"),
        ("ppo", game_of(Discrete(2), Box(0, np.inf)), "a bounded Box"),
        ("ppo", game_of(Dict(a=Text(3))), "No agent can observe Dict"),
    ],
)
def test_a_space_that_an_agent_cannot_take_is_named(agent, game, message):
    with pytest.raises(UserError, match=message):
        NewRun.of(agent, {"game": game})


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Box(0, 255, (1,), np.uint8), 300),
        (Box(0, 255, (1,), np.uint8), -1),
        (Box(0, 255, (1,), np.uint8), np.nan),
        (Box(-9, 9, (1,), np.int8), 128),
        (Box(-9, 9, (1,), np.int64), 0.5),
        (Box(0, 1, (1,), bool), 2),
        (Box(0, 1, (1,), np.float16), 1e5),
        (MultiBinary(1), 2),
        (MultiDiscrete([3]), 1.5),
    ],
)
def test_a_value_that_the_type_of_its_space_cannot_hold_is_refused(space, value):
    with pytest.raises(UserError, match=r"which its space .* cannot hold"):
        as_arrays(space, [value])


@pytest.mark.parametrize("value", ["0.5", 0.5j])
def test_an_observation_is_real_numbers(value):
    with pytest.raises(UserError, match="holds no real numbers"):
        as_arrays(Box(0, 1, (1,)), [value])


@given(st.integers(0, 255), st.sampled_from([int, float, np.float16, np.int16]))
def test_a_value_that_it_can_hold_is_taken_in_any_type(value, kind):
    assert as_arrays(Box(0, 255, (1,), np.uint8), [kind(value)]).tolist() == [value]
    assert as_arrays(Box(0, 1, (1,)), [value / 255]).tolist() == [np.float32(value / 255)]
