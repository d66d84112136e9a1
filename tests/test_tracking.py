"""Trackers, on the real libraries. They are offline, and report to nobody."""

import json
import os
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import rlcli
from helpers import read_csv
from in_process import SHORT
from rlcli.runs.folder import record, update
from test_sharing import PRIVATE, Remote

pytestmark = pytest.mark.slow
TRACKED = SHORT | {"epoch_steps": 8}


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to make one."""
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def store(tmp_path, monkeypatch, empty_store):
    """A client of the default store in a new working folder."""
    import wandb
    from mlflow import MlflowClient

    (tmp_path / "work 50%").mkdir()
    monkeypatch.chdir(tmp_path / "work 50%")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    shutil.copy(empty_store, "mlflow.db")
    yield MlflowClient()
    wandb.teardown()


def wandb_records(run):
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(run.glob("wandb/offline-run-*/*.wandb")):
        assert path.stem == f"run-{record(run)['tracked']['wandb']}"
        content, start = path.read_bytes(), 7  # a header, then entries with 7 bytes before each
        assert len(content) < 32_768  # beyond which entries are split
        while start < len(content):
            end = start + 7 + int.from_bytes(content[start + 4 : start + 6], "little")
            yield Record.FromString(content[start + 7 : end])
            start = end


def assert_each_epoch_is_there_once(run, store, steps):
    losses = [(int(row["step"]), float(row["loss"])) for row in read_csv(run / "progress.csv")]
    assert [step for step, _ in losses] == steps
    ids = record(run)["tracked"]
    history = sorted((x.step, x.value) for x in store.get_metric_history(ids["mlflow"], "loss"))
    np.testing.assert_allclose(history, losses, rtol=1e-4)
    assert store.get_run(ids["mlflow"]).info.status == "FINISHED"
    if "wandb" in ids:
        rows = [
            {x.key or x.nested_key[0]: json.loads(x.value_json) for x in each.history.item}
            for each in wandb_records(run)
            if each.HasField("history")
        ]
        np.testing.assert_allclose([(x["step"], x["loss"]) for x in rows], losses, rtol=1e-4)
    assert record(run)["trackers_behind"] == []


def train(track="mlflow", **more):
    return rlcli.train("a2c", "CartPole-v1", out="run", track=track, **TRACKED | more).absolute()


def test_a_kill_and_a_resume_from_another_folder_leave_each_epoch_there_once(
    store, tmp_path, monkeypatch
):
    run = train(["wandb", "mlflow"], learning_rate_decay=0)
    ids = record(run)["tracked"]
    shutil.copytree(run / "checkpoints", tmp_path / "saved")
    rlcli.resume(run, steps=32)
    # As a kill before the next save leaves it: the state is older than what the trackers have.
    shutil.rmtree(run / "checkpoints")
    shutil.move(tmp_path / "saved", run / "checkpoints")
    update(run, state="running", saved_step=16)
    monkeypatch.chdir(tmp_path)
    rlcli.resume(run, steps=40)

    assert record(run)["tracked"] == ids and not (tmp_path / "mlflow.db").exists()
    assert_each_epoch_is_there_once(run, store, [8, 16, 24, 32, 40])
    (tracked,) = store.search_runs([store.get_experiment_by_name("rlcli").experiment_id])
    assert (tracked.info.run_name, tracked.data.params["game"]) == ("run", "CartPole-v1")
    assert (tracked.data.params["steps"], tracked.data.tags["resumed.steps"]) == ("16", "40")
    assert any("CartPole-v1" in str(each.config) for each in wandb_records(run))


def failing(monkeypatch, method, calls, *, arrives=False):
    """Make these calls of a method of MLflow's fail, counted from 0."""
    from mlflow import MlflowClient

    real, numbers = getattr(MlflowClient, method), iter(range(1000))

    def call(*args, **kwargs):
        fails = next(numbers) in calls
        result = real(*args, **kwargs) if arrives or not fails else None
        if fails:
            raise OSError("server gone")
        return result

    monkeypatch.setattr(MlflowClient, method, call)


@pytest.mark.parametrize(
    ("method", "call", "arrives"),
    [("create_run", 0, False), *(("log_batch", n, n == 2) for n in range(3))],
)
def test_a_failure_is_told_once_and_made_up_for(store, monkeypatch, caplog, method, call, arrives):
    failing(monkeypatch, method, [call], arrives=arrives)
    run = train()
    assert caplog.text.count("mlflow failed, and the run goes on without it: server gone") == 1
    assert_each_epoch_is_there_once(run, store, [8, 16])
    (tracked,) = store.search_runs([store.get_experiment_by_name("rlcli").experiment_id])
    assert tracked.data.params["game"] == "CartPole-v1"


@pytest.mark.parametrize("method", ["create_run", "log_batch", "set_terminated"])
def test_a_tracker_that_fails_to_the_end_catches_up_later(store, monkeypatch, method):
    with monkeypatch.context() as patch:
        failing(patch, method, range(1000))
        run = train()
    assert (record(run)["state"], record(run)["step"]) == ("finished", 16)
    heading, *rows = (run / "progress.csv").read_text().splitlines()
    (run / "progress.csv").write_text(f"{heading},note\n" + "".join(f"{x},good\n" for x in rows))
    rlcli.resume(run)
    assert_each_epoch_is_there_once(run, store, [8, 16])


def test_a_run_cannot_point_mlflow_at_another_file_or_lose_its_server(store, tmp_path, caplog):
    run, other = train(), tmp_path / "other.db"
    with closing(sqlite3.connect(other)) as database:
        database.execute("CREATE TABLE mine (a)")
    before = other.read_bytes()
    update(run, mlflow_store=None)
    rlcli.resume(run, steps=24)
    assert "Set MLFLOW_TRACKING_URI" in caplog.text
    update(run, mlflow_store=str(other), tracked={"mlflow": "0" * 32})
    rlcli.resume(run, steps=32)
    assert other.read_bytes() == before and "a new one gets all epochs" in caplog.text
    assert_each_epoch_is_there_once(run, store, [8, 16, 24, 32])


def test_no_secret_and_nothing_of_the_machine_is_sent(store, tmp_path):
    game, track = f"{Remote.__module__}.py:Remote(token='hunter2')", ["wandb", "mlflow"]
    game, out = str(Path(__file__).with_name(game)), tmp_path / "alice" / "run"
    run = rlcli.train("a2c", game, game_args=PRIVATE, out=out, track=track, **TRACKED)
    records, tracked = list(wandb_records(run)), store.get_run(record(run)["tracked"]["mlflow"])
    kinds = {each.WhichOneof("record_type") for each in records}
    assert kinds <= {"header", "run", "config", "telemetry", "summary", "history", "exit"}
    assert not [path for path in run.glob("wandb/offline-run-*/files/**/*") if path.is_file()]
    assert not any(each.run.host or each.run.git.commit for each in records)
    assert tracked.data.tags == {"mlflow.runName": "run"} and tracked.info.user_id == "unknown"
    for sent in (str(records), str(tracked.data)):
        assert all(word in sent for word in ("prices.csv", "test_sharing.py:Remote", "gamma"))
        private = "hunter2", "alice", str(tmp_path), str(Path(__file__).parent), sys.prefix
        assert [word for word in (*private, f'"{socket.gethostname()}"') if word in sent] == []


@pytest.mark.parametrize(
    ("library", "variable", "value"),
    [("wandb", "WANDB_ERROR_REPORTING", "false"), ("mlflow", "MLFLOW_DISABLE_TELEMETRY", "true")],
)
def test_reports_to_a_trackers_makers_are_off_before_it_is_imported(
    tmp_path, monkeypatch, library, variable, value
):
    """The import is refused, so nothing runs while the variable is unset."""
    real, seen = __import__, []

    def refuse(name, *args, **kwargs):
        if name.partition(".")[0] == library:
            seen.append(os.environ.get(variable))
            raise ImportError(name)
        return real(name, *args, **kwargs)

    monkeypatch.delenv(variable)
    monkeypatch.setattr("builtins.__import__", refuse)
    rlcli.train("a2c", "CartPole-v1", out=tmp_path, track=library, **TRACKED)
    assert set(seen) == {value}
