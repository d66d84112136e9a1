"""The loop, the collector, validation and evaluation, on probe games."""

import json
from contextlib import closing
from threading import Event

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from pytest import approx

from helpers import read_csv
from probes import Outcome, Probe, agent_for, epochs_of, group_of, observe, plan_for, trained
from rlcli import UserError, rl
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.evaluator import Evaluator
from rlcli.evaluation.policy import Policy
from rlcli.rollout.episodes import Episode, Gain
from rlcli.rollout.host import HostLoop
from rlcli.rollout.seeds import Stream
from rlcli.runs import checkpoints
from rlcli.settings import Settings
from rlcli.training.epochs import Forecast
from rlcli.training.events import Epoch
from rlcli.training.validation import Validator, confirm

PAYS_RIGHT = Probe(lambda state, action: Outcome(state + 1, float(action), state >= 2), starts=3)
ONE_STEP = Probe(lambda state, action: Outcome(0, 1, terminated=True))


class Counter:
    """An agent whose value is the number of steps that it remembers."""

    Settings, action_spaces, on_policy = Settings, (rl.DiscreteActions,), True

    def __init__(self, settings, spec, torso):
        pass

    def init(self, key, weights=None): ...

    def update(self, state, rollout, step): ...

    def initial_carry(self, envs):
        return jnp.zeros((envs, 1))

    def act(self, weights, observation, carry, keys, *, epsilon, sample):
        batch = len(carry)
        return rl.Decision(jnp.ones(batch, int), jnp.zeros((batch, 2)), carry[:, 0], carry + 1)


def epochs(game, **changes):
    return epochs_of(plan_for(game, **changes))


def played(game, seeds, max_steps):
    actor = Actor(agent_for(game.spec, Counter))
    with closing(Evaluator(actor, EvalMode(), game, compiled=False, training_envs=4)) as evaluator:
        return evaluator.evaluate(None, seeds, max_steps)


def test_the_collector_ends_episodes_cleanly():
    game = Probe(lambda state, action: Outcome(state + 1, 2, truncated=state == 2))
    agent = agent_for(game.spec, Counter).agent
    loop = HostLoop(game.make_envs(2, 0), game.spec, 2, agent.initial_carry(2))
    loop.reset(loop.all, [0, 1])

    def decide(observation, carry, _):
        return agent.act(None, observation, carry, None, epsilon=0, sample=True)

    loop.collect(decide, 2)
    rollout, episodes, _, remembered = loop.collect(decide, 2)
    assert remembered.tolist() == rollout.carry[..., 0].tolist() == [[2, 2], [0, 0]]
    assert rollout.observation[:, 0].argmax(-1).ravel().tolist() == [2, 0]
    assert rollout.next_observation[:, 0].argmax(-1).ravel().tolist() == [3, 1]
    assert (rollout.done[:, 0].tolist(), rollout.terminated.any()) == ([True, False], False)
    assert episodes == [(2, Episode(score=6, length=3, truncated=True, metrics={}))] * 2


@pytest.mark.parametrize(("envs", "lag"), [(4, 0), (5, 1)])
def test_the_actor_is_one_rollout_behind_unless_rollouts_are_short(envs, lag):
    plan = plan_for(PAYS_RIGHT, envs=envs, rollout_steps=1, warmup_steps=8, update_steps=1)
    learned = []
    with closing(group_of(plan).engine()) as engine:
        for _ in range(8):
            engine.advance(plan.config.settings.steps)
            state = engine.snapshot().arrays
            learned.append(np.array(ravel_pytree(state["agent"].weights)[0]))
        acting, _ = ravel_pytree(jax.device_get(state["actor"]))
    assert not np.array_equal(learned[-1], learned[-2])
    assert np.array_equal(acting, learned[-1 - lag])


def test_a_policy_remembers_until_it_is_reset():
    policy, seen = Policy(agent_for(ONE_STEP.spec, Counter), None, EvalMode(), None), observe(0)
    policy.act(seen), policy.act(seen)
    assert [policy.value(seen), policy.value(seen)] == [2, 2]
    policy.reset()
    assert policy.value(seen) == 0


def test_no_two_streams_share_a_seed():
    seeds = [s for run in range(4) for stream in Stream for s in stream.seeds(run, 50)]
    assert len(set(seeds)) == len(seeds)
    assert Stream.TEST.seeds(7, 3) == Stream.TEST.seeds(7, 30)[:3]


def test_a_run_is_rounded_up_to_a_rollout_and_ends_with_an_epoch():
    assert [epoch.step for epoch in epochs(ONE_STEP, steps=150, epoch_steps=70)] == [96, 160]


def test_one_step_leaves_best_and_last(tmp_path):
    list(plan_for(ONE_STEP, tmp_path, steps=1).events())
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {
        "best",
        "last",
        "state-1",
    }
    (row,) = read_csv(tmp_path / "progress.csv")
    assert (row["step"], row["loss"], row["validation_reward"]) == ("32", "", "")


def test_best_keeps_the_highest_validation(tmp_path):
    pay = [0]
    game = Probe(lambda *_: Outcome(0, pay[0], terminated=True))
    later = iter([5, 2, 0])
    for event in plan_for(game, tmp_path, steps=96, epoch_steps=32, validation_episodes=1).events():
        if isinstance(event[0], Epoch):
            pay[0] = next(later)
    steps = [checkpoints.load(tmp_path / "checkpoints" / name).step for name in ("best", "last")]
    assert steps == [64, 96]
    assert json.loads((tmp_path / "run.json").read_text())["best_validation_reward"] == 5


def test_divergence_stops_the_run_and_keeps_the_last_good_policy(tmp_path):
    changes = {"optimiser": "sgd", "learning_rate": 1e30, "epoch_steps": 96}
    with pytest.raises(UserError, match="diverged"):
        list(plan_for(ONE_STEP, tmp_path, **changes).events())
    saved = checkpoints.load(tmp_path / "checkpoints" / "last")
    assert saved.step == 96
    assert all(np.isfinite(array).all() for array in saved.arrays.values())
    assert json.loads((tmp_path / "run.json").read_text())["state"] == "failed"


def test_lower_bound():
    # The mean is 20, its standard error is 1 / sqrt(3), and t is 2.920 for two degrees of freedom.
    episodes = [Episode(score, 1, False, {}) for score in (19, 20, 21)]
    assert Gain.of([x.score for x in episodes], [0] * 3).lower_bound(0.95) == approx(
        20 - 2.920 / 3**0.5, abs=1e-3
    )


def test_a_lucky_validation_does_not_stop_the_run():
    """Half the games score 20 and half score 0, so one game often shows 18."""
    game = Probe(lambda state, action: Outcome(0, 20 * state, terminated=True), starts=2)
    plan = plan_for(game, stop_at=18, validation_episodes=1, agent=Counter)
    with closing(
        Validator(plan.agent, game, jax.devices()[0], Event(), compiled=False)
    ) as validator:
        validations = [validator.validate((), seed, 1) for seed in range(6)]
    assert any(validation.episodes[0].score == 20 for validation in validations)
    assert not any(validation.reached for validation in validations)


def test_a_hopeless_confirmation_is_given_up():
    pay, seen, fresh = [], 4, 8
    game = Probe(lambda *_: Outcome(0, pay.pop() if pay else 0, terminated=True))
    plan = plan_for(game, stop_at=18, validation_episodes=seen, stop_episodes=30, agent=Counter)
    with closing(
        Validator(plan.agent, game, jax.devices()[0], Event(), compiled=False)
    ) as validator:
        validator.fixed_states(0)
        pay += [20] * seen
        validation = validator.validate((), 0, 1)
    assert [episode.score for episode in validation.episodes] == [20] * seen + [0] * fresh


def share_confirmed(draw, score, attempts, episode_steps=1000):
    """Of 200 runs with the default --stop-episodes, whose scores are `draw(chance, count)`."""
    chance, seeds = np.random.default_rng(0), range(Settings.model_fields["stop_episodes"].default)

    def play(seeds):
        return [Episode(float(x), 1, False, {}) for x in draw(chance, len(seeds))]

    def run():
        return any(confirm(play, seeds, score, each, episode_steps)[1] for each in attempts)

    return np.mean([run() for _ in range(200)])


def gaussian(chance, count):
    return chance.normal(size=count)


def falls_over(chance, count):
    return np.where(chance.random(count) < 0.15, 1500, chance.normal(3200, 30, count))


@pytest.mark.parametrize(
    ("draw", "score", "episode_steps"),
    [
        (gaussian, 0, 2000),  # at 95% for each attempt, 64% of the runs would confirm it
        (lambda chance, count: chance.random(count) < 0.85, 0.9, 10),
        (lambda chance, count: np.where(chance.random(count) < 0.15, 200, 500), 475, 455),
        (falls_over, 3000, 950),
    ],
    ids=["noise", "wins and losses", "a ceiling", "a robot"],
)
def test_a_run_of_many_attempts_seldom_confirms_a_score_that_it_lacks(draw, score, episode_steps):
    assert share_confirmed(draw, score, range(1, 21), episode_steps) < 0.06


def test_a_wide_margin_is_confirmed_at_once_and_a_thin_one_after_some_attempts():
    assert share_confirmed(gaussian, -2, attempts=[3]) > 0.95
    assert share_confirmed(gaussian, -0.5, attempts=range(6, 16)) > 0.9


def test_a_confirmed_score_stops_the_run():
    *earlier, last = epochs(ONE_STEP, stop_at=1, validation_episodes=2, epoch_steps=32)
    assert (earlier, last.step, last.best, len(last.validation.episodes)) == ([], 32, True, 2 + 64)


def test_the_forecast_by_hand():
    forecast = Forecast()
    forecast.add(7, [], envs=2)
    assert forecast.look(100) is None
    forecast.add(5, [Episode(0, length, False, {}) for length in (20, 40, 50)], envs=2)
    assert forecast.look(200) == 5 / 100 * 40  # the length goes 20, 30, 40
    forecast.correct(validation_score=3)
    forecast.add(10, [], envs=2)
    assert forecast.look(300) == 10 / 100 * 40 + (3 - 2)


@pytest.mark.parametrize(("early", "step"), [(True, 64), (False, 640)])
def test_an_early_check_confirms_a_score_within_the_epoch(early, step):
    changes = {"stop_at": 1, "validation_episodes": 2, "epoch_steps": 640, "early_checks": early}
    (last,) = epochs(ONE_STEP, **changes)
    assert (last.step, len(last.validation.episodes)) == (step, 2 + 64)
    assert last.validation.reached


def test_a_failed_early_check_stops_nothing_and_is_not_repeated():
    """Training's random actions earn 0.5 a game, and the greedy policy, which never learns, 0."""
    greedy = 0
    game = Probe(lambda _, action: Outcome(0, float(action != greedy), terminated=True))
    changes = {"warmup_steps": 10_000, "steps": 3200, "epoch_steps": 3200, "early_checks": True}
    greedy = trained(game, **changes).act(observe(0))
    found = epochs(game, stop_at=0.3, validation_episodes=1, **changes)
    assert [(epoch.step, epoch.validation.reached) for epoch in found] == [
        (320, False),
        (3200, False),
    ]


def test_each_seed_gives_its_own_episode_whatever_its_length():
    seeds = list(range(40))
    lengths = [episode.length for episode in played(PAYS_RIGHT, seeds, 50)]
    assert lengths == [3 - PAYS_RIGHT.make_env().reset(seed=seed)[0].argmax() for seed in seeds]
    assert set(lengths) == {1, 2, 3}


@pytest.mark.parametrize(
    ("game", "cap", "expected"),
    [(Probe(lambda *_: Outcome(0, 1)), 7, (7, 7, True)), (ONE_STEP, 1, (1, 1, False))],
    ids=["endless", "ends on the cap"],
)
def test_only_an_unfinished_episode_is_cut_off(game, cap, expected):
    (episode,) = played(game, [0], cap)
    assert episode[:3] == expected
