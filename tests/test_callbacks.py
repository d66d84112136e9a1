"""A user's callbacks, from Python, the command line and TOML."""

from pathlib import Path

import jax.numpy as jnp
import pytest

import rlcli as api
from helpers import contents, read_csv, rlcli
from in_process import cli, working_in
from kills import ending
from rlcli import UserError
from rlcli.runs import folder

pytestmark = pytest.mark.slow
PLATEAU = Path(__file__).parent.parent / "examples/plateau.py"
SHORT = {"steps": 1536, "epoch_steps": 512, "envs": 4, "validation_episodes": 1, "hidden": [8]}
HOST = SHORT | {"game": "CartPole-v1", "compiled": False}


def steps_of(run):
    return [int(row["step"]) for row in read_csv(run / "progress.csv")]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return ending(api.train("a2c", out=tmp_path_factory.mktemp("alone"), **HOST))


def test_it_gets_each_epochs_row_once_that_is_on_disk(tmp_path, alone):
    seen = []

    def note(epoch):
        assert (epoch.run, epoch.seed) == (tmp_path, 0)
        assert api.test(epoch.run / "checkpoints/last", episodes=1)["step"] == epoch.step
        seen.append((epoch.metrics, read_csv(epoch.run / "progress.csv")[-1]))
        return "anything but True"

    api.train("a2c", out=tmp_path, callbacks=[note], **HOST)
    assert [metrics["step"] for metrics, _ in seen] == [512, 1024, 1536]
    for metrics, row in seen:
        assert metrics == pytest.approx({k: float(v) if v else None for k, v in row.items()})
    assert ending(tmp_path) == alone


def inexact(runs):
    """A run that went on without its callbacks does not claim to be exact."""
    return {name: run | {"record": [*run["record"][:2], False]} for name, run in runs.items()}


def test_true_ends_the_run_in_good_order_and_a_new_total_goes_on(tmp_path, alone):
    api.train("a2c", out=tmp_path, callbacks=lambda epoch: jnp.greater(epoch.step, 512), **HOST)
    record = folder.record(tmp_path)
    assert (record["state"], record["saved_step"], record["ended_by_callback"]) == (
        "finished",
        1024,
        True,
    )
    assert steps_of(api.resume(tmp_path)) == [512, 1024]
    assert ending(api.resume(tmp_path, steps=1536, callbacks=[])) == inexact(alone)
    assert not folder.record(tmp_path)["ended_by_callback"]


@pytest.mark.parametrize("compiled", [True, False])
def test_each_seed_has_its_own_and_ends_by_itself(tmp_path, compiled):
    class Patience:
        def __init__(self):
            self.calls = 0

        def __call__(self, epoch):
            self.calls += 1
            return self.calls > epoch.seed

    api.train("a2c", out=tmp_path, seeds=2, callbacks=[Patience], **HOST | {"compiled": compiled})
    assert [steps_of(run) for run in folder.runs_in(tmp_path)] == [[512], [512, 1024]]
    assert all(map(folder.has_finished, folder.runs_in(tmp_path)))


def test_a_mistake_in_it_is_named_and_costs_no_training(tmp_path, alone):
    def typo(epoch):
        return epoch.step > 512 and epoch.metrics["reward"] > 0

    with pytest.raises(UserError, match=r"(?s)callback typo failed after an epoch.*KeyError"):
        api.train("a2c", out=tmp_path, callbacks=[typo], **HOST)
    assert folder.record(tmp_path)["saved_step"] == 1024
    assert ending(api.resume(tmp_path, callbacks=[])) == inexact(alone)


@pytest.mark.parametrize(
    ("method", "error", "raised"),
    [("status", ValueError, UserError), ("__call__", KeyboardInterrupt, KeyboardInterrupt)],
)
def test_nor_does_any_other_way_out_of_it(tmp_path, alone, method, error, raised):
    class Fails:
        epochs = 0

        def __call__(self, epoch):
            self.epochs += 1
            self.fail("__call__")

        def status(self):
            self.fail("status")

        def fail(self, here):
            if here == method and self.epochs:
                raise error

    with pytest.raises(raised):
        api.train("a2c", out=tmp_path, callbacks=[Fails], progress_bar=True, **HOST)
    assert folder.record(tmp_path)["saved_step"] >= 512
    assert ending(api.resume(tmp_path, callbacks=[])) == inexact(alone)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (3, "cannot be called"),
        (lambda: None, "cannot be called with an epoch"),
        (f"{PLATEAU}:StopOnPlateau(patients=1)", "cannot be made with these arguments"),
        (f"{PLATEAU}:StopOnPlato", "Did you mean StopOnPlateau"),
        (f"{PLATEAU}:StopOnPlateau(print(1))", "must be Python literals"),
        ("absent.py:log", "There is no file absent.py"),
        ("log", "Write module:Name"),
    ],
)
def test_a_wrong_one_is_refused_before_the_run_has_a_folder(tmp_path, callback, message):
    with pytest.raises(UserError, match=message):
        api.train("a2c", out=tmp_path / "run", callbacks=[callback], **HOST)
    assert not contents(tmp_path)


def test_its_other_methods_are_called_in_order_and_shown(tmp_path, capsys):
    calls = []

    class Everything:
        def __getattr__(self, name):
            if name not in ("on_start", "on_rollout", "on_end", "status", "summary", "close"):
                raise AttributeError(name)
            return lambda *_: calls.append(name) or f"<{name}>"

        def __call__(self, epoch):
            calls.append("epoch")

    settings = HOST | {"steps": 512}
    api.train("a2c", out=tmp_path, callbacks=[Everything], progress_bar=True, **settings)
    order = [name for name in dict.fromkeys(calls) if name != "status"]
    assert order == ["on_start", "on_rollout", "epoch", "on_end", "close", "summary"]
    assert folder.record(tmp_path)["problem"] == "<on_end>"
    shown = capsys.readouterr().out
    assert all(f"<{name}>" in shown for name in ("status", "summary", "on_end"))


def test_the_example_ends_a_run_and_resume_restores_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def log(epoch):\n    with open('log', 'a') as file:\n        print(epoch.step, file=file)"
    )
    (tmp_path / "flat.toml").write_text(
        'game = "CartPole-v1"\ncompiled = false\nenvs = 4\nhidden = [8]\nepoch_steps = 512\n'
        "validation_episodes = 1\nvalidation_max_steps = 3\n"  # so that every score is 3
        f'callbacks = ["mine:log", "{PLATEAU}:StopOnPlateau(patience=1)"]'
    )
    shown = rlcli("train", "a2c", "--config", "flat.toml", "--out", "run", cwd=tmp_path).stdout
    assert "Ended by a callback at step 1,024" in shown
    rlcli("resume", "run", "--steps", 4096, cwd=tmp_path)
    assert (tmp_path / "log").read_text().split() == ["512", "1024", "1536"]
    assert folder.record(tmp_path / "run")["exact"]
    with working_in(tmp_path):
        cli("resume", "run", "--steps", 2048, "--no-callbacks")
    assert (tmp_path / "log").read_text().split() == ["512", "1024", "1536"]
    assert folder.record(tmp_path / "run")["changed"] == ["its callbacks changed"]


def test_a_strangers_callback_is_not_restored(tmp_path):
    run = api.train("a2c", out=tmp_path / "trained", **HOST | {"steps": 512})
    run = run.rename(tmp_path / "sent")
    folder.update(run, callback_names=[f"pathlib:Path.touch({str(tmp_path / 'ran')!r})"])
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"(?s)never named it.*--trust.*--no-callbacks"):
        api.resume(run, steps=1024)
    assert contents(tmp_path) == before


def test_a_runs_own_config_cannot_bring_one(tmp_path):
    run = api.train("a2c", out=tmp_path / "run", **HOST | {"steps": 512})
    (tmp_path / "gift.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nlog = print")
    config = run / "config.toml"
    config.write_text(f'callbacks = ["{tmp_path / "gift.py"}:log"]\n{config.read_text()}')
    (link := tmp_path / "link.toml").symlink_to(config)
    for path in (config, link):
        with pytest.raises(UserError, match="Callbacks are not taken from a run"):
            api.train("a2c", config=path, out=tmp_path / "again")
    with pytest.raises(UserError, match="Unknown setting 'callbacks'"):
        api.resume(run, steps=1024)
    assert not (tmp_path / "ran").exists()
