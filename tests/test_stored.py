"""Runs that a release stored still open, and compute what they did. They are never regenerated."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import rlcli
from helpers import contents, read_csv
from rlcli.evaluation.loading import SavedPolicy
from rlcli.runs import folder, parts
from rlcli.training.events import Epoch, Ready
from rlcli.training.resuming import resumption
from rlcli.training.run import NewRun

pytestmark = pytest.mark.slow
STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("run", "value"),
    [
        ("cartpole-a3c", 2.27911),
        ("pendulum-ppo", 24.2491),
        ("pong-dddqn", 0.0190203),
        ("traffic-dqn", -0.00648262),
    ],
)
def test_a_stored_policy_answers_as_it_did(tmp_path, run, value):
    shutil.unpack_archive(STORED / "format-1.zip", tmp_path)
    before, policy = contents(tmp_path), rlcli.load(tmp_path / run)
    observation, _ = policy.make_env().reset(seed=0)
    assert policy.value(observation) == pytest.approx(value, rel=1e-3)

    report = rlcli.test(tmp_path / run, episodes=3, max_steps=150, epsilon=0.2)
    released = json.loads((STORED / "format-1-tests.json").read_text())[run]
    numbers = released.keys() - {"game", "agent"}
    assert report.pop("cut_off") <= report["truncated"]  # that release had no such key
    assert report == released | {key: pytest.approx(released[key], rel=1e-4) for key in numbers}
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "run", ["pong-dddqn", "catch-dqn", "cartpole-a3c", "pendulum-ppo", "alu-a2c"]
)
def test_a_stored_run_resumes_with_its_episodes(tmp_path, run):
    """Each was interrupted at step 128 of 256. Its later rounding depends on the machine."""
    shutil.unpack_archive(STORED / "format-1-states.zip", tmp_path)
    with resumption(tmp_path / run) as resumed:
        events = [event for by_seed in resumed.events() for event in by_seed.values()]
    assert {(e.step, e.exact) for e in events if isinstance(e, Ready)} == {(128, True)}
    assert [event.step for event in events if isinstance(event, Epoch)][-1] == 256


@pytest.mark.parametrize("name", ["cartpole-pg", "catch-a2c", "lake-dddqn"])
def test_a_run_of_format_1_ends_as_that_release_ended_it_and_keeps_its_rows(tmp_path, name):
    """Each was interrupted at step 192 of 384, in the middle of its second epoch."""
    shutil.unpack_archive(STORED / "format-1-mid-epoch.zip", tmp_path)
    run, released = tmp_path / name, json.loads((tmp_path / "left-alone.json").read_text())[name]
    first_row = read_csv(run / "progress.csv")[0]
    rlcli.resume(run)
    assert (run / "episodes.csv").read_text() == released["episodes"]
    rows = read_csv(run / "progress.csv")
    assert [float(row["loss"]) for row in rows] == pytest.approx(released["loss"], rel=1e-3)

    rows = read_csv(rlcli.resume(run, steps=512) / "progress.csv")
    assert list(rows[0].items())[: len(first_row)] == list(first_row.items())
    assert [bool(row["gradient_norm"]) for row in rows] == [False, True, True, True]
    assert folder.record(run)["format"] == 3


def test_a_policy_of_format_1_starts_a_new_run_with_its_rewards_scale(tmp_path):
    shutil.unpack_archive(STORED / "format-1.zip", tmp_path)
    old = tmp_path / "pendulum-ppo"
    settings = {"config": old / "config.toml", "steps": 1, "validation_episodes": 0}
    new = rlcli.train("ppo", init_from=old, out=tmp_path / "new", **settings)
    before, after = (rlcli.load(run).weights.normaliser.reward_unit for run in (old, new))
    assert before > 10 and after == pytest.approx(before, rel=0.5)


def test_a_released_atari_policy_starts_a_run_whatever_layers_the_preset_has_gained(tmp_path):
    shutil.unpack_archive(STORED / "format-1.zip", tmp_path)
    old = tomllib.loads((tmp_path / "pong-dddqn/config.toml").read_text())
    flags = {key: old[key] for key in ("game", "game_args", "hidden", "convolutions")}
    plan = NewRun.of("dddqn", flags | {"init_from": tmp_path / "pong-dddqn"})
    assert (plan.config.settings.value_bins, plan.config.settings.layer_norm) == (0, False)
    assert "hidden_0" in plan.config.start.weights(plan.agent).params["advantage"]


@pytest.mark.parametrize("name", ["catch-dddqn", "cartpole-a3c", "pendulum-ppo"])
def test_a_run_of_format_2_answers_and_ends_as_it_did(tmp_path, name):
    """Each was interrupted in the middle of its second epoch."""
    shutil.unpack_archive(STORED / "format-2.zip", tmp_path)
    run, released = tmp_path / name, json.loads((tmp_path / "left-alone.json").read_text())[name]
    returns = rlcli.test(run, episodes=3, max_steps=40, epsilon=0.2)["returns"]
    assert returns == pytest.approx(released["test"], rel=1e-4)
    rlcli.resume(run)
    assert [int(row["length"]) for row in read_csv(run / "episodes.csv")] == released["lengths"]
    losses = [float(row["loss"]) for row in read_csv(run / "progress.csv")]
    assert losses == pytest.approx(released["loss"], rel=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        *("pendulum-sac", "pendulum-tqc", "pendulum-td3"),
        *("cartpole-ppo-lstm", "taxi-ppo-masked", "taxi-dqn-unmasked"),
    ],
)
def test_every_kind_of_run_of_format_2_answers_and_ends_as_it_did(tmp_path, name):
    """Each was interrupted at step 192 of 384."""
    shutil.unpack_archive(STORED / "format-2-agents.zip", tmp_path)
    run, released = tmp_path / name, json.loads((tmp_path / "left-alone.json").read_text())[name]
    returns = rlcli.test(run, episodes=3, max_steps=40, epsilon=0.2)["returns"]
    assert returns == pytest.approx(released["test"], rel=1e-4)
    rlcli.resume(run)
    returns = [float(row["return"]) for row in read_csv(run / "episodes.csv")]
    assert returns == pytest.approx(released["returns"], rel=1e-4)
    losses = [float(row["loss"]) for row in read_csv(run / "progress.csv")]
    assert losses == pytest.approx(released["loss"], rel=1e-3)


def test_a_stored_ppo_run_keeps_its_update_epochs_wherever_it_is_read(tmp_path):
    shutil.unpack_archive(STORED / "format-2-agents.zip", tmp_path)
    run = tmp_path / "cartpole-ppo-lstm"
    assert "passes = 3" in (run / "config.toml").read_text()
    again = NewRun.of("ppo", {}, config=run / "config.toml").config.settings
    read = parts.settings_of(run), SavedPolicy(run, parts.Parts()).settings, again
    assert [settings.update_epochs for settings in read] == [3, 3, 3]


def test_a_stored_state_with_another_step_is_refused(tmp_path):
    shutil.unpack_archive(STORED / "format-2-agents.zip", tmp_path)
    (path,) = tmp_path.glob("pendulum-sac/checkpoints/state-*/state.json")
    state = json.loads(path.read_text())
    state["facts"]["engine"]["step"] = 384
    path.write_text(json.dumps(state))
    with pytest.raises(rlcli.UserError, match="is damaged"):
        rlcli.resume(tmp_path / "pendulum-sac")
