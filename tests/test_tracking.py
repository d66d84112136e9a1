"""Trackers and Minari, on the real libraries. They are offline, and report to nobody."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import rlcli
from helpers import read_csv
from in_process import SHORT, cli
from probes import register
from rlcli import UserError
from rlcli.runs.folder import record
from test_export import MIXED, Noise
from untrained import untrained

pytestmark = pytest.mark.slow
TRACKED = SHORT | {"epoch_steps": 8}


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    content, start = path.read_bytes(), 7  # a header, then entries with 7 bytes before each
    assert len(content) < 32_768  # beyond which entries are split
    while start < len(content):
        end = start + 7 + int.from_bytes(content[start + 4 : start + 6], "little")
        yield Record.FromString(content[start + 7 : end])
        start = end


def test_both_trackers_get_settings_and_epochs_and_go_on_after_resume(tmp_path, monkeypatch):
    import wandb
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    try:
        run = rlcli.train("a2c", "CartPole-v1", out="run", track=["wandb", "mlflow"], **TRACKED)
        ids = record(run)["tracked"]
        rlcli.resume(run, steps=32)
    finally:
        wandb.teardown()
    losses = [(int(row["step"]), float(row["loss"])) for row in read_csv(run / "progress.csv")]
    assert record(run)["tracked"] == ids and [step for step, _ in losses] == [8, 16, 24, 32]

    client = MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("rlcli").experiment_id])
    assert (tracked.info.run_name, tracked.info.status) == ("run", "FINISHED")
    assert tracked.data.params["game"] == "CartPole-v1"
    history = [(x.step, x.value) for x in client.get_metric_history(ids["mlflow"], "loss")]
    np.testing.assert_allclose(history, losses, rtol=1e-4)

    files = sorted(run.glob("wandb/offline-run-*/*.wandb"))
    assert {file.stem for file in files} == {f"run-{ids['wandb']}"}
    records = [each for file in files for each in wandb_records(file)]
    rows = [
        {x.key or x.nested_key[0]: json.loads(x.value_json) for x in each.history.item}
        for each in records
        if each.HasField("history")
    ]
    np.testing.assert_allclose([(row["step"], row["loss"]) for row in rows], losses, rtol=1e-4)
    assert any("CartPole-v1" in str(each.config) for each in records)


@pytest.mark.parametrize("method", ["create_run", "log_batch", "set_terminated"])
def test_a_trackers_failure_is_told_once_and_ends_no_run(tmp_path, monkeypatch, caplog, method):
    from unittest.mock import MagicMock

    client = MagicMock()
    client.create_run.return_value.info.run_id = "id"
    effects = [None, OSError("server gone")] if method == "log_batch" else OSError("server gone")
    getattr(client, method).side_effect = effects
    monkeypatch.setattr("mlflow.MlflowClient", lambda: client)
    run = rlcli.train("a2c", "CartPole-v1", out=tmp_path / "run", track="mlflow", **TRACKED)
    assert (record(run)["state"], record(run)["step"]) == ("finished", 16)
    assert caplog.text.count("mlflow failed, and the run goes on without it: server gone") == 1


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


@pytest.mark.parametrize("game", ["Pendulum-v1", "Blackjack-v1"])
def test_a_data_set_holds_the_tested_episodes_and_they_replay(tmp_path, datasets, game):
    import minari

    test = ["test", "--checkpoint", untrained(tmp_path, "a2c", game), "--episodes", 3, "--json"]
    report = json.loads(cli(*test, "--record", "own/random-v0"))
    assert report == json.loads(cli(*test))
    dataset = minari.load_dataset("own/random-v0")
    assert [episode.rewards.sum() for episode in dataset] == pytest.approx(report["returns"])
    env = dataset.recover_environment()
    for episode, facts in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        first, _ = env.reset(seed=int(facts["seed"]))
        seen, _, terminated, truncated, _ = zip(*map(env.step, episode.actions), strict=True)
        stored = (
            np.transpose(episode.observations) if isinstance(first, tuple) else episode.observations
        )
        np.testing.assert_array_equal([first, *seen], stored)
        assert (terminated, truncated) == (tuple(episode.terminations), tuple(episode.truncations))
    with pytest.raises(UserError, match=r"exists.*\nGive it a new version"):
        cli(*test, "--record", "own/random-v0")
    assert minari.load_dataset("own/random-v0").total_episodes == 3


def test_a_game_registered_as_a_class_with_text_in_its_observation_is_recorded(tmp_path, datasets):
    import minari

    game = register(lambda: Noise(MIXED, Discrete(3)))
    cli(
        "test",
        "--checkpoint",
        untrained(tmp_path, "a2c", game),
        "--episodes",
        1,
        "--record",
        "t-v0",
    )
    (episode,) = minari.load_dataset("t-v0")
    assert len(episode.observations["mission"]) == len(episode.observations["rest"][1]) == 11


def test_pictures_are_recorded_without_loss(tmp_path, datasets):
    import minari

    checkpoint = untrained(tmp_path, "a2c", "Pong", game_args={"stack": 1})
    cli("test", "--checkpoint", checkpoint, "--episodes", 1, "--max-steps", 5, "--record", "p-v0")
    (episode,), (facts,) = (
        (dataset := minari.load_dataset("p-v0")),
        dataset.storage.get_episode_metadata([0]),
    )
    first, _ = rlcli.load(checkpoint).make_env().reset(seed=int(facts["seed"]))
    np.testing.assert_array_equal(episode.observations[0], first)
    assert episode.truncations.tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("name", ["no version", "../up-v0", "", "plain"])
def test_a_bad_name_is_refused(tmp_path, datasets, name):
    with pytest.raises(UserError, match="no name for a Minari data set"):
        cli("test", "--checkpoint", untrained(tmp_path, "a2c", "CartPole-v1"), "--record", name)
