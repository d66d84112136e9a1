"""Any observation space, and the action spaces that agents take."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from rlcli.games.spaces import as_action, as_arrays
from rlcli.training.tasks import spec_of

import rlcli
from probes import TWO_ACTIONS, register, settings_with
from rlcli import UserError
from rlcli.agents import make_agent
from rlcli.games import make_game
from rlcli.training.plan import make_plan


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


@given(spaces, st.sampled_from(["dqn", "ppo"]))
def test_an_agent_can_act_on_any_space(space, name):
    game = make_game(game_of(space), {})
    agent, key = make_agent(settings_with(name), spec_of(game)), jax.random.key(0)
    observation = game.observe(space.sample())

    def first_decision():
        weights = agent.policy(agent.init(key))
        return agent.act(weights, agent.blank_memory(), observation, key, 0, False)

    assert jax.eval_shape(first_decision).scores.shape == (2,)
    blank = jax.eval_shape(spec_of(game).blank)
    assert jax.tree.all(
        jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), blank, observation)
    )


NESTED = Dict(
    {
        "camera/é": Box(0, 255, (9, 13, 3), np.uint8),
        "rest": Tuple([Discrete(3, start=5), Dict(on=MultiBinary(2), at=Box(-1, 1, (), float))]),
        "moves": MultiDiscrete([2, 3]),
    }
)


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
        part = spec_of(make_game(game_of(Box(0, 999, given_as.shape)), {})).parts
        np.testing.assert_array_equal(part.for_network(given_as[None, None])[0, 0], picture)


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
        (Box(0, 1, (2,)), [0, 1e300], "not finite"),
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
    assert as_action(space, np.array([-7, 0.5, 1])).tolist() == [0, 17.5, 4]


@pytest.mark.parametrize(
    ("agent", "game", "message"),
    [
        *((name, "Pendulum-v1", "Use ppo or a2c") for name in ("dddqn", "dqn", "a3c", "pg")),
        ("ppo", game_of(Discrete(2), MultiDiscrete([2, 2])), "No agent can act in MultiDiscrete"),
        ("ppo", game_of(Discrete(2), Box(0, np.inf)), "a bounded Box"),
        ("ppo", game_of(Dict(a=Text(3))), "No agent can observe Text"),
    ],
)
def test_a_space_that_an_agent_cannot_take_is_named(agent, game, message):
    with pytest.raises(UserError, match=message):
        make_plan(agent, {"game": game})
