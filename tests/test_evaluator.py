"""The batched evaluator: an episode depends on its seed alone, however many are played."""

import random
from contextlib import closing
from threading import Event
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from in_process import make_game
from probes import agent_for
from rlcli import JaxGame
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.evaluator import Evaluator, Stopped
from rlcli.evaluation.policy import Policy
from rlcli.rollout import compiled
from rlcli.rollout.episodes import Episode

SEEDS = list(range(100, 120))
SAMPLING = EvalMode(epsilon=0.2, sample=True)


class Wander(JaxGame):
    """It ends at a random time, and pays amounts whose sum 32 bits cannot hold."""

    observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)
    max_steps = 12

    def reset(self, key):
        return jax.random.randint(key, (), -3, 4)

    def step(self, place, action, key):
        reward = jnp.where(action == 0, 1e-5, 1000.1 * action)
        return place + action, reward, jax.random.bernoulli(key, 0.1)

    def observe(self, place):
        return jnp.array([place], float)

    def metrics(self, place):
        return {"place": place}


class Lottery(gymnasium.Env):
    """An episode lasts 40 steps if its seed is even, and else one. It scores its seed."""

    observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.seed, self.left = seed, 1 if seed % 2 else 40
        return [0], {}

    def step(self, action):
        self.left -= 1
        return [0], self.seed * (self.left == 0), self.left == 0, False, {}


def player(game, **settings):
    """Return an actor for a game, and weights that are random enough for every input to count."""
    agent = agent_for(game.spec, **{"agent": "a2c", "hidden": [4]} | settings)
    shapes = jax.eval_shape(agent.eval_weights, agent.state_shapes)
    draw = np.random.default_rng(0).uniform
    weights = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)
    variables = jax.tree.map(lambda x: draw(-1, 1, x.shape).astype(x.dtype), shapes.variables)
    return Actor(agent), weights._replace(variables=variables)


def evaluator(game, actor, mode=SAMPLING, *, compiled=False, copies=8, stop=None):
    return closing(Evaluator(actor, mode, game, compiled=compiled, training_envs=copies, stop=stop))


def one_at_a_time(game, actor, weights, mode, max_steps=99):
    """Play as a user's script would, with no evaluator."""
    policy, env, episodes = Policy(actor.agent, weights, mode, lambda: game), game.make_env(), []
    for seed in SEEDS:
        policy.reset(seed)
        (observation, _), score, length, over = env.reset(seed=seed), 0, 0, False
        while not over:
            observation, reward, terminated, truncated, info = env.step(policy.act(observation))
            score, length = score + reward, length + 1
            over = terminated or truncated or length == max_steps
        metrics = {name: info[name] for name in game.metric_names}
        episodes.append(Episode(score, length, not terminated, metrics))
    return episodes


@pytest.fixture(scope="module")
def lottery():
    game = make_game(Lottery)
    return game, *player(game)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        ({"agent": "dqn"}, EvalMode()),
        ({}, SAMPLING),
        ({"agent": "a3c", "network": "lstm", "lstm_size": 4}, SAMPLING),
    ],
    ids=["greedy", "sampling", "lstm"],
)
def test_an_episode_depends_on_its_seed_alone(settings, mode, monkeypatch):
    monkeypatch.setattr(compiled, "CALL_STEPS", 5)  # so that an episode spans several calls
    game = make_game(Wander)
    actor, weights = player(game, **settings)
    expected = one_at_a_time(game, actor, weights, mode)
    assert len({length for _, length, *_ in expected}) > 5
    assert {episode.truncated for episode in expected} == {True, False}
    cut_short = one_at_a_time(game, actor, weights, mode, max_steps=3)
    for is_compiled in (True, False):
        with evaluator(game, actor, mode, compiled=is_compiled, copies=2) as playing:
            for count in (1, 3, 20):
                assert playing.evaluate(weights, SEEDS[:count], 99) == expected[:count]
            assert playing.evaluate(weights, SEEDS[::-1], 3) == cut_short[::-1]
            steps = list(playing.scenes(weights, SEEDS[2:3], 99, render_mode=None))
            assert [step.over for step in steps] == [False] * (expected[2][1] - 1) + [True]
            assert steps[-1].episode == expected[2]
            assert sum(step.reward for step in steps) == expected[2][0]
            assert not is_compiled or playing.player.advance._cache_size() == 1


@pytest.mark.slow
def test_continuous_actions_do_not_depend_on_the_batch_either():
    game = make_game("Pendulum-v1")
    actor, weights = player(game, agent="ppo")
    with evaluator(game, actor) as playing:
        alone = [playing.evaluate(weights, [seed], 20)[0] for seed in SEEDS]
        assert playing.evaluate(weights, SEEDS, 20) == alone


@pytest.mark.parametrize("thread_safe", [False, True])
def test_short_episodes_are_not_favoured(lottery, thread_safe, monkeypatch):
    game, actor, weights = lottery
    monkeypatch.setattr(game, "thread_safe", thread_safe)
    monkeypatch.setattr(type(game), "follows_seed", thread_safe)
    counted = []
    with evaluator(game, actor) as playing:
        episodes = playing.evaluate(weights, SEEDS, 99, lambda: counted.append(1))
    assert [episode.score for episode in episodes] == SEEDS
    assert [episode.length for episode in episodes] == [40, 1] * 10
    assert len(counted) == 20


def test_a_users_game_gets_one_copy_which_is_closed(lottery):
    class Licensed(Lottery):
        running: ClassVar[list] = []

        def __init__(self):
            assert not self.running, "one licence only"
            self.running.append(self)

        def close(self):
            self.running.remove(self)

    _, actor, weights = lottery
    with evaluator(make_game(Licensed), actor) as playing:
        for _ in range(2):
            assert len(playing.evaluate(weights, SEEDS[:4], 99)) == 4
    assert not Licensed.running


@pytest.mark.parametrize("generator", [random, np.random])
def test_a_game_that_seeds_a_global_generator_still_follows_its_seed(lottery, generator):
    class Global(Lottery):
        def reset(self, *, seed=None, options=None):
            generator.seed(seed)
            return [0], {}

        def step(self, action):
            return [0], generator.random(), generator.random() < 0.2, False, {}

    game, (_, actor, weights) = make_game(Global), lottery
    with evaluator(game, actor) as playing:
        assert playing.evaluate(weights, SEEDS, 99) == one_at_a_time(game, actor, weights, SAMPLING)


@pytest.mark.parametrize("thread_safe", [False, True])
def test_a_stopped_evaluation_returns_nothing_and_can_start_afresh(
    lottery, thread_safe, monkeypatch
):
    (game, actor, weights), stop = lottery, Event()
    monkeypatch.setattr(game, "thread_safe", thread_safe)
    monkeypatch.setattr(type(game), "follows_seed", thread_safe)
    with evaluator(game, actor, stop=stop) as playing:
        with pytest.raises(Stopped):
            playing.evaluate(weights, SEEDS, 99, stop.set)
        stop.clear()
        assert [episode.score for episode in playing.evaluate(weights, SEEDS, 99)] == SEEDS


@pytest.mark.slow
def test_an_endless_compiled_episode_can_be_stopped():
    class Endless(Wander):
        max_steps = None

        def step(self, place, action, key):
            return place, 0, False

    class AtThirdLook(Event):
        looks = iter([False, False, True])

        def is_set(self):
            return next(self.looks)

    game = make_game(Endless)
    actor, weights = player(game)
    with (
        evaluator(game, actor, compiled=True, stop=AtThirdLook()) as playing,
        pytest.raises(Stopped),
    ):
        playing.evaluate(weights, [0], 100_000)
