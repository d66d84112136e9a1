"""MultiDiscrete actions, and action masks."""

import json
import math

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import rlcli
from in_process import cli
from probes import agent_for, register
from rlcli import UserError, rl
from rlcli.spaces.actions import action_spec
from rlcli.spaces.masks import checked_masks, mask_row
from rlcli.spaces.stored import spec_from_json, spec_to_json
from rlcli.training.run import NewRun

KEYS = jax.random.split(jax.random.key(0), 600)
UNEVEN = MultiDiscrete([2, 3], start=[5, -1])


class Orders(gymnasium.Env):
    """Each part pays 1 for the cue's choice. Its last choice would pay 5, and is forbidden."""

    observation_space, action_space = Discrete(2), MultiDiscrete([3, 3], start=[10, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        choices = action - self.action_space.start
        assert self.action_space.contains(action) and choices.max() < 2
        self.steps += 1
        return self.cue, (choices == self.cue).sum(), self.steps == 2, False, {}

    def action_masks(self):
        return [self.steps < 2, self.steps < 2, False] * 2


class Doors(rlcli.JaxGame):
    """One of three doors is locked. Trying it costs 100, and each other one pays its number."""

    observation_space, action_space, max_steps = Discrete(3), Discrete(3), 4

    def reset(self, key):
        return jax.random.randint(key, (), 0, 3)

    def step(self, locked, action, key):
        return self.reset(key), jnp.where(action == locked, -100, action), False

    def observe(self, locked):
        return locked

    def action_mask(self, locked):
        return jnp.arange(3) != locked


@given(
    st.sampled_from(
        [
            UNEVEN,
            MultiDiscrete([[2, 1], [4, 3]], dtype=np.int8),
            MultiBinary([2, 2]),
            Box(np.array([-2, 7]), np.array([1, 7]), dtype=np.int16),
            Box(0, 1, (3,), bool),
            Box(1, 3, (), int),
        ]
    )
)
def test_the_combinations_are_all_the_actions_of_a_space_even_a_stored_one(space):
    stored = json.dumps(spec_to_json(rl.EnvSpec(Discrete(2), space)))
    actions = spec_from_json(json.loads(stored)).actions
    every = actions.action_of(jnp.arange(actions.combinations))
    sent = actions.to_each_env(np.array(every))
    assert all(space.contains(each) and each.dtype == space.dtype for each in sent)
    space.seed(0)
    assert {each.tobytes() for each in sent} == {space.sample().tobytes() for _ in range(300)}
    assert actions.combination_of(every).tolist() == list(range(len(sent)))


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0.1), (0.7, 0.9), (-0.3, -0.1), (1e-50, 1), (-1e300, 1e300), (0.5, 0.5)]
)
def test_a_compiled_game_is_sent_actions_within_bounds_of_64_bits(low, high):
    actions = action_spec(Box(low, high, (1,), np.float64))
    sent = np.float64(jax.jit(jax.vmap(actions.to_env))(jnp.array([[-2], [-1], [0.3], [1], [2]])))
    assert low <= sent.min() and sent.max() <= high
    assert (sent[0, 0], sent[-1, 0]) == approx(np.clip([low, high], -3.4028235e38, 3.4028235e38))


def test_an_action_keeps_its_place_between_bounds_that_are_far_from_zero():
    actions = action_spec(Box(1e9, 1e9 + 2, (1,), np.float64))
    chosen = np.linspace(-1, 1, 21, dtype="f4")[:, None]
    assert actions.to_env(chosen) - 1e9 == approx(chosen + 1, abs=1e-6)


@pytest.mark.parametrize(
    "space",
    [
        Box(0.1, 0.1, (1,), np.float64),
        Discrete(3, start=2**31 - 2),
        MultiDiscrete([2], start=[2**40]),
    ],
)
def test_a_compiled_game_is_refused_actions_that_32_bits_cannot_hold(space):
    actions = action_spec(space)
    with pytest.raises(UserError, match=r"compiled game gets actions in \w+32"):
        actions.to_env(actions.zeros())


def test_a_multi_categorical_by_hand():
    logits = jnp.log(jnp.array([1, 3, 2, 2, 4.0]))
    policy = rl.MultiCategorical.from_logits(logits, (2, 3))
    assert policy.scores() == approx([1 / 4, 3 / 4, 1 / 4, 1 / 4, 1 / 2])
    assert policy.mode().tolist() == [1, 2]
    assert policy.log_prob(jnp.array([0, 2])) == approx(math.log(1 / 8))
    assert policy.entropy() == approx(0.562335 + 1.039721)
    assert policy.mixed(0.6).scores() == approx([0.4, 0.6, 0.3, 0.3, 0.4])


def test_a_mask_leaves_entropy_and_gradients_finite():
    def loss(logits):
        policy = rl.Categorical.from_logits(rl.apply_mask(logits, jnp.array([True, False, True])))
        return policy.entropy() + policy.mixed(0.5).log_prob(jnp.array(0))

    value, gradient = jax.value_and_grad(loss)(jnp.array([0, 9, 0.0]))
    assert value == approx(math.log(2) + math.log(1 / 2), abs=1e-6)
    assert gradient == approx([0.25, 0, -0.25], abs=1e-6)


def test_random_actions_are_even_over_the_allowed_ones():
    q = jnp.tile(jnp.array([1, -jnp.inf, 0, -jnp.inf]), (len(KEYS), 1))
    assert np.bincount(rl.epsilon_greedy(q, KEYS, 1), minlength=4) == approx([300, 0, 300, 0], 0.15)
    logits = jnp.tile(jnp.array([-jnp.inf, 0, 9, -jnp.inf, 0]), (len(KEYS), 1))
    policy, actions = rl.MultiCategorical.from_logits(logits, (2, 3)), action_spec(UNEVEN)
    taken = rl.choose_action(policy, KEYS, actions, epsilon=1, sample=False)
    assert actions.counts(taken) == approx([0, 600, 300, 0, 300], rel=0.15)


@pytest.mark.parametrize("double", [False, True])
def test_a_target_takes_the_best_of_what_the_next_state_allows(double):
    spec = rl.EnvSpec(Box(-1, 1, (1,)), UNEVEN, masked=True)
    agent = agent_for(spec, "dqn", hidden=[], double=double).agent
    state = agent.init(KEYS[0])
    variables = jax.tree.map(lambda x: x + jnp.arange(6) if x.ndim == 1 else x, state.target)
    state = state._replace(weights=state.weights._replace(variables=variables), target=variables)
    seen = spec.with_mask(spec.from_env([[0]], batched=True), np.array([[1, 0, 1, 1, 0]], bool))
    batch = rl.Transitions(seen, None, jnp.array([10.0]), jnp.array([0.5]), seen)
    assert agent.td_target(state, batch) == approx([10.5])  # of the values 0 to 5, only 0 and 1
    decision = agent.act(state.weights, seen, (), KEYS[:1], epsilon=0, sample=False)
    assert decision.scores.tolist() == [[1, -np.inf, 0, 1, -np.inf]]


@pytest.mark.parametrize(
    "mask",
    [[0, 1, 1, 0, 1], ([False, True], np.array([1, 0, 1], np.int8)), np.array([[0.0, 1, 1, 0, 1]])],
)
def test_a_mask_may_come_joined_or_by_part(mask):
    assert checked_masks([mask_row(mask)], (2, 3))[0].tolist() == [False, True, True, False, True]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1], "must be 5 flags"),
        (None, "must be 5 flags"),
        ([0, 1, 2, 3, 4], "1 for allowed"),
        ([1, 1, 0, 0, 0], "leaves no action"),
    ],
)
def test_a_wrong_mask_is_named(mask, message):
    with pytest.raises(UserError, match=message):
        checked_masks([mask_row(mask)], (2, 3))


QUICK = {"envs": 4, "hidden": 8, "learning_rate": 0.02, "validation_episodes": 2, "gamma": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "own"),
    [
        ("dddqn", {"warmup_steps": 99, "replay_size": 999, "value_bins": 11, "value_limit": 4}),
        ("ppo", {"rollout_steps": 8, "batch_size": 16, "update_epochs": 2, "workers": 1}),
        ("pg", {"episode_steps": 2, "epsilon": 0.2}),
    ],
)
def test_several_choices_are_learned_and_no_forbidden_one_is_ever_made(tmp_path, agent, own):
    """The game asserts that, in the warm-up, in validation and at the end of an episode."""
    run = rlcli.train(agent, Orders, action_masks=True, out=tmp_path, steps=1500, **QUICK | own)
    assert rlcli.test(run, episodes=4)["mean"] == 4
    assert rlcli.test(run, episodes=20, epsilon=1)["mean"] < 3.5
    shown = cli(
        "display",
        "--checkpoint",
        run,
        "--episodes=1",
        "--log-level=step",
        "--video",
        tmp_path / "a.gif",
    )
    assert "action[1]=-1 " in shown and ("action 10 -1," in shown or "action 11 0," in shown)

    policy = rlcli.load(run)
    assert policy.act(1, deterministic=True, mask=[1, 1, 0, 1, 1, 0]).tolist() == [11, 0]
    masks = [[0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 0, 1]]
    assert policy.act_batch([1, 1], mask=masks).tolist() == [[12, -1], [10, 1]]
    with pytest.raises(UserError, match="mask="):
        policy.act(1)


@pytest.mark.slow
def test_a_jax_games_mask_holds_in_compiled_training_and_tests(tmp_path):
    flags = {"steps": 256, "rollout_steps": 8, "network": "lstm", "lstm_size": 4}
    run = rlcli.train("a3c", Doors, action_masks=True, out=tmp_path, **QUICK | flags)
    assert json.loads((run / "run.json").read_text())["compiled"]
    assert np.loadtxt(run / "episodes.csv", delimiter=",", skiprows=1)[:, 1].min() >= 0
    assert rlcli.test(run, episodes=16, epsilon=1)["min"] >= 0
    assert "lstm" in cli("inspect", "--checkpoint", run)


def test_a_mask_in_info_is_obeyed_unless_the_user_says_no():
    assert not NewRun.of("a2c", {"game": "Taxi", "action_masks": False}).agent.spec.masked
    game = NewRun.of("a2c", {"game": "Taxi"}).config.game
    seen = game.make_envs(1, workers=0).reset(np.ones(1, bool), [3])
    assert rl.mask_of(seen)[0].tolist() == game.make_env().reset(seed=3)[1]["action_mask"].tolist()


def acting_in(space):
    return register(lambda: type("Any", (Orders,), {"action_space": space, "step": idle})())


def idle(self, action):
    return 0, 0, False, False, {}


@pytest.mark.parametrize(
    ("agent", "flags", "message"),
    [
        ("dqn", {"game": acting_in(MultiBinary(10))}, "(?s)up to 512 combinations.*Use ppo"),
        ("sac", {"game": acting_in(Box(0, 3, (2,), int))}, "Use ppo"),
        ("ppo", {"game": acting_in(Box(0, 10**9, (2,), int))}, "more than 65,536 choices"),
        ("ppo", {"game": "CartPole-v1", "action_masks": True}, "has no action mask"),
        ("ppo", {"game": "Pendulum-v1", "action_masks": True}, "needs discrete actions"),
        ("ppo", {"game": acting_in(Discrete(2)), "action_masks": True}, "must be 2 flags"),
    ],
)
def test_actions_or_masks_that_cannot_work_are_refused(agent, flags, message):
    with pytest.raises(UserError, match=message):
        NewRun.of(agent, flags)
