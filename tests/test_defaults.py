"""Defaults that follow from the game: its units, its episodes, and how long it improves."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pytest import approx

import rlcli
from helpers import read_csv
from kills import ending
from probes import ONE_NUMBER, ONLINE_AGENTS, register, rollout_of, settings_with
from rlcli import UserError, rl
from rlcli.agents.registry import AGENTS
from rlcli.analysis.check import check_game
from rlcli.runs import folder
from rlcli.training.config import resolve
from rlcli.training.length import Length
from rlcli.training.trend import Scores, still_rises
from small_games import Copy, Corridor

QUICK = {"envs": 4, "hidden": [8], "validation_episodes": 0}


def returns(run):
    return np.array([float(row["return"]) for row in read_csv(run / "episodes.csv")])


@pytest.mark.slow
@pytest.mark.parametrize("agent", ONLINE_AGENTS)
def test_learning_does_not_depend_on_units(tmp_path, agent):
    """The factors are the powers of 2 nearest to 1e6 and 1e-4, so that nothing rounds otherwise."""
    own = {"warmup_steps": 200} if not AGENTS[agent].load().on_policy else {"rollout_steps": 10}
    own |= {"steps": 1600, "update_steps": 1} if "warmup_steps" in own else {"steps": 4000}
    learned = []
    for pay, see, reach in [(1, 1, 1), (2**20, 2**-13, 2**20), (2**-13, 2**20, 2**-13)]:
        args = {"pay": pay, "see": see, "reach": reach}
        args["discrete"] = agent not in ("ppo", "sac", "td3")
        run = rlcli.train(agent, Copy, game_args=args, out=tmp_path / str(pay), **QUICK | own)
        learned.append(returns(run) / pay)
    assert learned[0][-100:].mean() > learned[0][:40].mean() + 0.3
    assert learned[1] == approx(learned[0], rel=1e-5) and learned[2] == approx(learned[0], rel=1e-5)


def test_bounds_that_mean_none_are_refused():
    with pytest.raises(UserError, match=r"bounds -1e\+10 to 1e\+10 are too far apart"):
        resolve("sac", {"game": Copy, "game_args": {"reach": 1e10}})
    assert "too far apart" in check_game(Copy, {"reach": 1e10}, ())["problems"][0]


def test_no_default_table_is_named_after_a_game_of_gymnasiums():
    for kind in AGENTS.values():
        assert not kind.presets["default"].keys() & gymnasium.registry.keys()


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_the_horizon_follows_from_the_episodes(agent):
    class Endless(Copy):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    def gamma(game, *wrappers):
        return resolve(
            agent, {"game": game, "wrappers": wrappers, "validation_episodes": 0}
        ).settings.gamma

    limited = (gamma(register(Endless, max_episode_steps=steps)) for steps in (50, 200, 1000))
    assert [*limited, gamma(Endless), gamma(Copy)] == [0.96, 0.99, 0.995, 0.995, 0.99]


def test_a_remedy_is_applied_unless_the_user_chose_otherwise():
    def settings(agent, **flags):
        return resolve(agent, {"game": Copy, **flags}).settings

    assert settings("sac", steps=1280).warmup_steps == 128
    assert settings("sac", steps=1280, warmup_steps=2000).warmup_steps == 2000
    assert [settings("ppo", steps=steps).rollout_steps for steps in (2e4, 1e6)] == [64, 256]
    tiny = settings("td3", preset="zoo", game_args={"see": 1e-5})
    assert (tiny.normalise_input, tiny.input_floor) == (True, 0)
    assert not settings("td3", preset="zoo").normalise_input
    slow = settings("sac", max_seconds=20, game_args={"pause": 0.01})  # 2,000 steps at most
    assert slow.warmup_steps <= 100 and slow.epoch_steps <= 170
    assert settings("ppo", max_seconds=20, game_args={"pause": 0.01}).rollout_size <= 40


def test_steps_beside_a_runs_config_are_its_length(tmp_path):
    (config := tmp_path / "config.toml").write_text("steps = 9000\nsteps_limit = 90000")
    assert resolve("ppo", {"game": Copy}, config).settings.steps_limit == 90_000
    assert resolve("ppo", {"game": Copy, "steps": 50}, config).settings.steps_limit == 0


def test_random_actions_are_held_for_their_share_of_the_steps():
    repeats, envs = rl.RepeatedActions(rl.DiscreteActions(Discrete(1000)), longest=50), 200

    def step(carry, key):
        keys = jax.random.split(key, envs)
        return repeats.choose(jnp.full(envs, -1), carry, keys, 0.2)[::-1]

    keys = jax.random.split(jax.random.key(0), 600)
    actions = np.array(jax.lax.scan(step, repeats.initial_carry(envs), keys)[1])
    assert (actions[100:] >= 0).mean() == approx(0.2, abs=0.015)
    starts = np.argwhere((actions[1:-50] != actions[:-51]) & (actions[1:-50] >= 0))
    for length in (2, 10):
        lasts = [actions[time + length, env] == actions[time + 1, env] for time, env in starts]
        assert np.mean(lasts) == approx(1 / length, abs=0.02)


def test_a_hold_ends_where_its_action_is_forbidden():
    repeats, keys = (
        rl.RepeatedActions(rl.DiscreteActions(Discrete(2)), 50),
        jax.random.split(jax.random.key(0), 2),
    )
    carry, mask = (jnp.array([1, 1]), jnp.array([9, 9])), jnp.array([[True, False], [True, True]])
    assert repeats.choose(jnp.array([0, 0]), carry, keys, 0.5, mask)[0].tolist() == [0, 1]


def test_the_bonus_for_novelty_by_hand():
    normaliser = rl.Normaliser.from_settings(settings_with("ppo"), ONE_NUMBER)
    rollout = rollout_of([[0] * 5], [[0] * 5])
    rollout = rollout._replace(next_observation=np.float32([0, 0, 0, 0, 9]).reshape(1, 5, 1, 1))
    visits, bonus = rl.Visits.none().add(rollout, normaliser)
    assert bonus[0] == approx(np.array([0.5, 0.5, 0.5, 0.5, 1]) - 0.6)
    assert np.ptp(visits.add(rollout, normaliser)[1]) == approx(2**-0.5 - 8**-0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "steps"), [("ppo", 30_000), ("dddqn", 15_000)])
def test_a_reward_that_chance_never_finds_is_found(tmp_path, agent, steps):
    assert rlcli.test(rlcli.train(agent, Corridor, steps=steps, out=tmp_path), 1)["mean"] == 1


def test_the_rate_is_held_and_then_falls():
    settings = settings_with("ppo", steps=3200, decay_start=0.75, learning_rate=1)
    rates = [rl.learning_rate(settings, step) for step in (0, 2400, 2800, 3200)]
    assert rates == approx([1, 1, 0.5, 0])


def curve(means, deviation=1.0, count=100):
    return [Scores(step, count, mean, deviation**2) for step, mean in enumerate(means, 1)]


def test_what_counts_as_still_rising():
    rising, flat = curve(range(0, 100, 10)), curve([0, 50, *[90] * 8])
    assert still_rises(rising, [], 0.01) and still_rises([], rising, 0.01)
    assert not still_rises(flat, [], 0.01) and not still_rises(rising, [], 0.5)
    assert not still_rises(rising, flat, 0.01)  # only its exploration fades
    assert not still_rises(curve(range(10), deviation=100), [], 0.01)


def test_a_budget_is_planned_from_the_pace_until_the_decay_begins():
    given = {"steps": 1e9, "max_seconds": 100, "fit_seconds": True, "decay_start": 0.5}
    length = Length(settings_with("ppo", **given))
    length.fit(step=32, seconds=6)  # compiling does not count
    length.fit(step=3232, seconds=16)
    assert length.total == 32 + 320 * 90
    length.fit(step=16_000, seconds=20)
    assert length.total == 32 + 320 * 90


@pytest.mark.slow
def test_a_run_goes_on_while_it_improves_as_if_it_had_known_its_length(tmp_path):
    flags = QUICK | {"rollout_steps": 10, "epoch_steps": 200, "learning_rate": 5e-4}
    flags["initial_std"] = 0.3
    open_ended = flags | {"steps": 1200, "steps_limit": 12_000}
    run = rlcli.train("ppo", Copy, out=tmp_path / "open", **open_ended)
    assert 1600 < (steps := folder.record(run)["step"]) < 12_000
    assert folder.record(run)["verdict"] == "levelled_off"
    assert ending(rlcli.train("ppo", Copy, out=tmp_path / "fixed", steps=steps, **flags)) == ending(
        run
    )

    def fail(epoch):
        assert epoch.step != 1400

    with pytest.raises(UserError):
        rlcli.train("ppo", Copy, out=tmp_path / "cut", callbacks=[fail], **open_ended)
    assert returns(rlcli.resume(tmp_path / "cut", callbacks=[])).tolist() == returns(run).tolist()


@pytest.mark.slow
def test_seconds_alone_are_a_budget_that_the_rate_fits_and_that_resumes(tmp_path):
    flags = QUICK | {"rollout_steps": 10, "epoch_steps": 200, "game_args": {"pause": 0.001}}

    def fail(epoch):
        assert epoch.step != 400

    with pytest.raises(UserError):
        rlcli.train("ppo", Copy, max_seconds=100, out=tmp_path, callbacks=[fail], **flags)
    so_far = float(read_csv(tmp_path / "progress.csv")[-1]["seconds"])
    rows = read_csv(rlcli.resume(tmp_path, max_seconds=so_far + 10, callbacks=[]) / "progress.csv")
    assert json.loads((tmp_path / "run.json").read_text())["state"] == "finished"
    assert float(rows[-1]["learning_rate"]) < 0.9 * float(rows[0]["learning_rate"])


def test_very_dark_images_get_a_gain():
    class Dark(Copy):
        def __init__(self):
            super().__init__()
            self.observation_space = Box(0, 1e-4, (8, 8, 1))

        def look(self):
            return np.full((8, 8, 1), 1e-4 * (super().look()[0] > 0), np.float32)

    assert 4e4 < resolve("ppo", {"game": Dark}).settings.input_gain < 9e4
