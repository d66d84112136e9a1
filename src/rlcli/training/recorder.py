"""Writes a run's events into its folder, and notes whether a resumed run is still exact."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from rlcli.games.game import Game
from rlcli.plugins import are_same_parts
from rlcli.rollout.episodes import of_known
from rlcli.runs import checkpoints, folder
from rlcli.runs.durable import sync
from rlcli.runs.table import Cells
from rlcli.runs.tensorboard import TensorBoardWriter
from rlcli.settings.columns import EPISODE_COLUMNS
from rlcli.settings.common import Settings
from rlcli.settings.fields import as_flag_value
from rlcli.settings.layers import as_list
from rlcli.spaces.stored import spec_to_json
from rlcli.training.epochs import progress_columns
from rlcli.training.events import EndedByCallback, Epoch, Event, Progress, Ready, Saving, Verdict
from rlcli.training.metrics import Metrics

# `resume` may change the first of these, and the others do not reach a run's numbers.
FREE_SETTINGS = (
    *("steps", "max_seconds", "stop_at", "device", "agent", "game", "wrappers", "torso"),
    *("steps_limit", "fit_seconds", "last_step"),
    *("save_seconds", "checkpoint_epochs", "track", "data"),
)


def logged_before(run: Path, ready: Ready) -> tuple[Cells, Cells]:
    """Return the epochs and the episodes up to a state. Raise `UserError` if a file lacks some."""
    return (
        Cells.up_to(run / folder.PROGRESS, "epoch", ready.epochs, count=ready.epochs),
        Cells.up_to(run / folder.EPISODES, "step", ready.step, count=ready.episodes),
    )


class Recorder:
    def __init__(
        self, settings: Settings, game: Game, run: Path, ready: Ready, conditions: dict[str, Any]
    ) -> None:
        """`conditions` are all that the run's numbers now depend on, as `run.json` holds them.

        Rows from after the state that training sets out from are dropped: they come again.
        """
        self.settings, self.spaces, self.run = settings, spec_to_json(game.spec), run
        epochs, episodes = logged_before(run, ready)
        self.progress = epochs.continued(progress_columns(game.metric_names))
        self.episodes = episodes.continued((*EPISODE_COLUMNS, *game.metric_names))
        self.tensorboard = TensorBoardWriter(run / folder.TENSORBOARD, ready.step)
        self.logged_step = ready.step
        self.metrics = Metrics()  # since that step
        # From step 0, whatever it once began with, it now begins again.
        record = folder.record(run) | ({} if ready.step else conditions)
        changed = [*_changes(record, conditions), *["its game did not replay"] * (not ready.exact)]
        record |= {key: conditions[key] for key in ("callbacks", "callback_names")}
        metadata = {
            "state": "running",
            "step": ready.step,
            "exact": record["exact"] and not changed,
            "changed": list(dict.fromkeys([*record.get("changed", ()), *changed])),
            "ended_by_callback": ready.ended_by_callback,
            "verdict": None,
            "verdict_sentence": None,
        }
        folder.update(run, **record | metadata)

    def record(self, event: Event) -> None:
        match event:
            case Progress():
                self._log_episodes(event)
                self._log_metrics(event)
            case Saving():
                sync(self.progress.path)
                sync(self.episodes.path)
            case Epoch():
                self._save_policy(event)
                self._log_epoch(event)
            case EndedByCallback():
                folder.update(self.run, ended_by_callback=True)
            case Verdict():
                folder.update(self.run, verdict=event.kind, verdict_sentence=event.sentence)

    def close(self) -> None:
        self.tensorboard.close()

    def _log_episodes(self, progress: Progress) -> None:
        rows = [
            {"step": step, "return": episode.score, "length": episode.length, **episode.metrics}
            for step, episode in progress.episodes
        ]
        if rows:
            self.episodes.append(rows)
            # TensorBoard gets their mean: a compiled game ends thousands of episodes a second.
            names = rows[0].keys() - {"step", "return" * self.settings.has_opponents}
            means = {name: of_known(fmean, (row[name] for row in rows)) for name in names}
            self.tensorboard.scalars(progress.step, "episodes", means)

    def _log_metrics(self, progress: Progress) -> None:
        self.metrics, period = self.metrics + progress.metrics, self.settings.log_steps
        if progress.step // period > self.logged_step // period:
            self.tensorboard.scalars(progress.step, "train", self.metrics.means())
            self.logged_step, self.metrics = progress.step, Metrics()

    def _log_epoch(self, epoch: Epoch) -> None:
        row = dict(epoch.row)
        if row.keys() - set(self.progress.columns):
            self.progress = Cells.read(self.progress.path, ["epoch"]).continued(list(row))
        self.progress.append([row])
        del row["epoch"], row["step"]
        self.tensorboard.scalars(epoch.step, "progress", row)
        self.tensorboard.scalars(epoch.step, "actions", epoch.action_shares)
        self.tensorboard.histograms(epoch.step, epoch.weights)

    def _save_policy(self, epoch: Epoch) -> None:
        names, validation = [checkpoints.LAST], epoch.validation
        metadata: dict[str, Any] = {
            "step": epoch.step,
            "reached": bool(validation and validation.reached),
        }
        if epoch.best:
            names.append(checkpoints.BEST)
            metadata |= {
                "best_step": epoch.step,
                "best_validation_reward": validation and validation.score,
                "best_validation_episodes": validation and len(validation.episodes),
            }
            if validation and self.settings.best_by:
                metadata["best_validation_metric"] = validation.metric(self.settings.best_by)
        if self.settings.checkpoint_epochs and epoch.number % self.settings.checkpoint_epochs == 0:
            names.append(f"step-{epoch.step:010d}")
        settings = self.settings.model_dump(mode="json")
        checkpoint = checkpoints.Checkpoint(settings, epoch.step, epoch.weights, self.spaces)
        checkpoints.save(checkpoint, self.run, names)
        folder.update(self.run, **metadata)


def _changes(record: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Say what differs from the record. What an earlier format did not record is let pass."""
    for key in ("device", "processor", "cores"):
        if record.get(key, now[key]) != now[key]:
            yield f"it began with {key} = {record[key]}"
    if record["versions"] != now["versions"]:
        yield "its libraries have changed"
    old, new = record.get("settings", now["settings"]), now["settings"]
    for key in old | new:
        if key not in FREE_SETTINGS and old.get(key) != new.get(key):
            yield f"it began with {key} = {as_flag_value(old.get(key)) or 'none'}"
    for role in ("agent", "game", "wrappers", "torso"):
        if not are_same_parts(as_list(old[role] or []), as_list(new[role] or [])):
            yield f"its {role} changed"
    if not are_same_parts(record.get("callbacks", []), now["callbacks"]):
        yield "its callbacks changed"
    for name, digest in now["sources"].items():
        if record.get("sources", {}).get(name, digest) != digest:
            yield f"{name} was edited"
