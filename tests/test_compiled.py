"""The compiled engine, and --seeds."""

import dataclasses
import json
import re
import subprocess
import tomllib

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import rlcli as api
from helpers import COMMAND, ENVIRONMENT, read_csv
from in_process import make_game
from probes import (
    DISCRETE_AGENTS,
    STATES,
    epochs_of,
    group_of,
    observe,
    plan_for,
    register,
    trained,
)
from rlcli import JaxGame, UserError
from rlcli.games.built_in import classic
from rlcli.rollout.episodes import Episode
from rlcli.training.engines import compiled as compiled_engine
from rlcli.training.run import NewRun


class Probe(JaxGame):
    """From state 0 or 1, action 6 pays 1 in state 1. All lead there, and time is up at once."""

    observation_space = gymnasium.spaces.Box(0, 1, (STATES,))
    action_space = gymnasium.spaces.Discrete(2, start=5)
    max_steps = 1

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def step(self, state, action, key):
        return 1, self.pay * (state == 1) * (action == 6), False

    def observe(self, state):
        return jax.nn.one_hot(state, STATES)


class Count(Probe):
    """Three steps, seen through a stack of two."""

    observation_space, stack, max_steps = gymnasium.spaces.Discrete(4, start=1), 2, None

    def reset(self, key):
        return 1

    def step(self, state, action, key):
        return state + 1, state, state == 3

    def observe(self, state):
        return state

    def metrics(self, state):
        return {"place": state, "half": state / 2}


PROBE, COUNT = register(Probe.as_env), register(Count.as_env)


@pytest.mark.slow
@pytest.mark.parametrize("agent", DISCRETE_AGENTS)
def test_every_agent_learns_on_a_compiled_game(agent):
    game = make_game(PROBE)
    assert game.compiled
    policy = trained(game, agent=agent)
    assert policy.act(observe(1)) == 6
    values = [policy.value(observe(state)) for state in (0, 1)]
    assert values == approx([0, 1] if agent == "pg" else [1, 2], abs=0.06)


@pytest.mark.slow
def test_both_engines_tell_an_agent_the_same():
    """Nothing is random in this game, and the two draw the same actions."""
    short = {
        "agent": "a3c",
        "network": "lstm",
        "lstm_size": 4,
        "steps": 96,
        "validation_episodes": 2,
    }
    game = make_game(COUNT)
    (host,), (compiled,) = (epochs_of(plan_for(game, compiled=c, **short)) for c in (False, True))
    assert (
        compiled.episodes == host.episodes == [Episode(6, 3, False, {"place": 4, "half": 2})] * 32
    )
    assert compiled.validation.episodes == host.validation.episodes
    assert compiled.action_shares == host.action_shares
    for name, array in host.weights.items():
        np.testing.assert_allclose(compiled.weights[name], array, atol=1e-4)


@pytest.mark.slow
def test_the_clock_does_not_change_a_run(monkeypatch):
    plan = plan_for(make_game(PROBE), agent="a2c", steps=640)
    (first,) = epochs_of(plan)
    monkeypatch.setattr(compiled_engine, "CALL_SECONDS", 0)
    (second,) = epochs_of(plan)
    np.testing.assert_equal(first.weights, second.weights)
    assert first.episodes == second.episodes


@pytest.mark.slow
def test_a_non_finite_reward_is_named():
    with pytest.raises(UserError, match="by step 32: a reward of seed 0 is not finite"):
        epochs_of(plan_for(make_game(register(Rare.as_env)), agent="a2c"))


class Faulty(Probe):
    """Only validation plays long enough to meet step 450, unless the run is long."""

    observation_space, max_steps = gymnasium.spaces.Discrete(480), 460

    def __init__(self, fault):
        self.fault = fault

    def reset(self, key):
        return 0, key

    def step(self, state, action, key):
        time = state[0] + (jnp.ones(1, int) if self.fault == "shape" else 1)
        return (time, key), jnp.where((time == 450) & (self.fault == "reward"), jnp.nan, 1), False

    def observe(self, state):
        return state[0].sum() + 100 * (state[0].sum() == 450) * (self.fault == "category")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "steps", "message"),
    [
        ("reward", 32, "at step 450 of an evaluation episode"),
        ("category", 32, "at step 450 of an evaluation episode"),
        ("category", 1920, "by step 1,824: an observation of seed 0 is not finite, or outside"),
    ],
)
def test_a_fault_of_a_compiled_game_is_named(fault, steps, message):
    with pytest.raises(UserError, match=message):
        game = make_game(register(Faulty.as_env), {"fault": fault})
        epochs_of(plan_for(game, agent="a2c", steps=steps, validation_episodes=1))


def test_a_state_keeps_its_shape():
    with pytest.raises(UserError, match=r"gives \(1,\) in the state"):
        NewRun.of("a2c", {"game": register(Faulty.as_env), "game_args": {"fault": "shape"}})


def test_other_names_for_a_built_in_game():
    assert NewRun.of("dqn", {"game": "rlcli/catch"}).config.settings.gamma == 0.8
    own = make_game(register(lambda: gymnasium.make("rlcli/Catch-v0").unwrapped))
    assert own.compiled and own.make_env().reset()


class Rare(Count):
    def step(self, state, action, key):
        return state + 1, jnp.where(state == 3, jnp.nan, 0), False


@pytest.mark.parametrize(
    ("flags", "compiled"),
    [
        ({}, True),
        ({"game_args": {"max_episode_steps": 9}}, True),
        ({"compiled": False}, False),
        ({"game_args": {"sutton_barto_reward": True}}, False),
        ({"game": register(lambda: gymnasium.wrappers.ClipReward(Probe.as_env(), 0, 1))}, False),
    ],
)
def test_a_game_is_compiled_only_if_it_stays_the_same_game(flags, compiled):
    assert NewRun.of("ppo", {"game": "CartPole-v1"} | flags).config.is_compiled == compiled


def test_a_users_own_game_under_a_classic_id_is_not_replaced(monkeypatch):
    own = dataclasses.replace(gymnasium.spec("Pendulum-v1"), kwargs={"g": 2.0})
    monkeypatch.setitem(gymnasium.registry, "Pendulum-v1", own)
    assert make_game("Pendulum-v1").compiled is None


def test_a_state_is_never_rounded_to_the_type_that_it_began_with():
    class Drift(Probe):
        def step(self, state, action, key):
            return state + 0.1, 0, False

    with pytest.raises(UserError, match=r"gives float32 in the state, where reset\(\) gave int32"):
        NewRun.of("a2c", {"game": register(Drift.as_env)})


@pytest.mark.slow
def test_seeds_start_exactly_as_alone_with_no_batch_of_factorisations_to_deadlock_on():
    plan = NewRun.of("ppo", {"game": "CartPole-v1", "preset": "zoo"}, seeds=16)
    together = group_of(plan).engine()
    alone = group_of(plan._replace(seed_count=None)).engine()
    first_seeds = (engine.catch_up()[0][0] for engine in (together, alone))
    jax.tree.map(np.testing.assert_array_equal, *first_seeds)
    shared = plan.agent.hyperparameters, None
    program = jax.jit(together._init).lower(np.zeros((16, 3), "u4"), shared).as_text()
    assert set(re.findall(r'geqrf.*num_batch_dims = "(\d+)"', program)) == {"0"}


def test_seeds_are_shared_out_evenly_over_the_cores():
    plan = NewRun.of("a2c", {"game": "MountainCar-v0", "hidden": [], "device": "cpu"}, seeds=6)
    engine = group_of(plan)._replace(cores=4).engine()
    engine.advance(1)
    shards = jax.tree.leaves(engine.state[1])[0].addressable_shards
    assert [shard.data.shape[0] for shard in shards] == [2, 2, 2]


@pytest.mark.slow
def test_a_metrics_name_is_one_cell_and_no_formula(tmp_path):
    class Odd(Probe):
        def metrics(self, state):
            return {"=1+1": 1, "a,b": 2}

    run = api.train("a2c", Odd, out=tmp_path, steps=16, envs=2, hidden=[], validation_episodes=1)
    for file in ("episodes.csv", "progress.csv"):
        row = read_csv(run / file)[0]
        assert (row["info_=1+1"], row["a,b"]) == ("1", "2")
    assert api.test(run, episodes=1)["metrics"] == {"info_=1+1": 1, "a,b": 2}


@pytest.mark.slow
def test_no_cache_hides_a_change_to_a_game(monkeypatch):
    def episodes():
        flags = {"game": "CartPole-v1", "hidden": [], "steps": 400, "validation_episodes": 0}
        return epochs_of(NewRun.of("a2c", flags))[-1].row["episode"]

    usual = episodes()
    monkeypatch.setattr(classic.CartPole, "PUSH", 100)
    assert episodes() > 2 * usual


@pytest.mark.slow
def test_seeds_train_together_and_a_second_run_compiles_nothing(tmp_path):
    command = [*COMMAND, "train", "dqn", "--game", "catch", "--seeds", "4", "--steps", "2000"]
    environment = ENVIRONMENT | {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HOME": str(tmp_path / "cache"),
    }
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def programs_after(*options):
        subprocess.run([*command, *options], cwd=tmp_path, env=environment, check=True)
        return list((tmp_path / "cache").rglob("jit__train-*"))

    assert (
        len(programs_after("--seed", "3", "--out", "a")) == len(programs_after("--out", "b")) == 1
    )
    runs = sorted((tmp_path / "a").glob("seed-*"))
    assert [tomllib.loads((run / "config.toml").read_text())["seed"] for run in runs] == [
        3,
        4,
        5,
        6,
    ]
    games = [read_csv(run / "episodes.csv") for run in (*runs, tmp_path / "b/seed-3")]
    assert games[0][:8] == games[4][:8] != games[1][:8]
    with pytest.raises(UserError, match=r"such as .*a/seed-3"):
        api.test(tmp_path / "a")
    report = api.test(runs[1])
    assert (report["game"], report["metrics"]) == ("Catch", {"food": report["mean"]})


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_each_seed_gets_an_ordinary_run(tmp_path, compiled):
    short = {"steps": 640, "epoch_steps": 64, "envs": 2, "stop_at": 6, "compiled": compiled}
    assert api.train("a2c", COUNT, out=tmp_path, seeds=2, **short) == tmp_path
    for seed in (0, 1):
        record = json.loads((tmp_path / f"seed-{seed}/run.json").read_text())
        assert (record["state"], record["step"], record["compiled"]) == ("finished", 64, compiled)
    with pytest.raises(UserError, match="already holds runs of several seeds"):
        api.train("a2c", COUNT, out=tmp_path, seed=1, seeds=2)
