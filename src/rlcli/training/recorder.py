"""Writes a run's events into its folder."""

from pathlib import Path
from statistics import fmean
from typing import Any

from rlcli.rollout.episodes import of_known
from rlcli.runs import checkpoints, folder
from rlcli.runs.durable import sync
from rlcli.runs.table import Cells
from rlcli.runs.tensorboard import TensorBoardWriter
from rlcli.settings.columns import EPISODE_COLUMNS
from rlcli.spaces.stored import spec_to_json
from rlcli.training.callbacks import callbacks_record
from rlcli.training.conditions import changes, conditions_of
from rlcli.training.events import EndedByCallback, Epoch, Event, Progress, Ready, Saving
from rlcli.training.figures import FigureSums, added, means_of
from rlcli.training.plan import Plan
from rlcli.training.progress_row import progress_columns, progress_row


def logged_before(run: Path, ready: Ready) -> tuple[Cells, Cells]:
    """Return the epochs and the episodes up to a state. Raise `UserError` if a file lacks some."""
    return (
        Cells.up_to(run / folder.PROGRESS, "epoch", ready.epochs, count=ready.epochs),
        Cells.up_to(run / folder.EPISODES, "step", ready.step, count=ready.episodes),
    )


class Recorder:
    def __init__(self, plan: Plan, run: Path, ready: Ready) -> None:
        """Rows from after the state that training sets out from are dropped: they come again."""
        self.plan, self.settings, self.run = plan, plan.settings, run
        epochs, episodes = logged_before(run, ready)
        self.progress = epochs.continued(progress_columns(plan))
        self.episodes = episodes.continued((*EPISODE_COLUMNS, *plan.game.metric_names))
        self.tensorboard = TensorBoardWriter(run / folder.TENSORBOARD, ready.step)
        self.logged_step = ready.step
        self.figures: FigureSums = {}  # since that step
        record = folder.record(run)
        if not ready.step:  # whatever it once began with, it now begins again
            record = record | conditions_of(plan) | {"versions": folder.versions()}
        changed = changes(record, plan) + ["its game did not replay"] * (not ready.exact)
        facts = {
            "state": "running",
            "step": ready.step,
            "exact": record["exact"] and not changed,
            "changed": list(dict.fromkeys([*record.get("changed", ()), *changed])),
            "ended_by_callback": ready.ended_by_callback,
        }
        folder.update(run, **record | facts | callbacks_record(plan.callbacks))

    def record(self, event: Event) -> None:
        match event:
            case Progress():
                self._log_episodes(event)
                self._log_figures(event)
            case Saving():
                sync(self.progress.path)
                sync(self.episodes.path)
            case Epoch():
                self._save_policy(event)
                self._log_epoch(event)
            case EndedByCallback():
                folder.update(self.run, ended_by_callback=True)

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
            names = rows[0].keys() - {"step"}
            means = {name: of_known(fmean, (row[name] for row in rows)) for name in names}
            self.tensorboard.scalars(progress.step, "episodes", means)

    def _log_figures(self, progress: Progress) -> None:
        self.figures, period = added(self.figures, progress.figures), self.settings.log_steps
        if progress.step // period > self.logged_step // period:
            self.tensorboard.scalars(progress.step, "train", means_of(self.figures))
            self.logged_step, self.figures = progress.step, {}

    def _log_epoch(self, epoch: Epoch) -> None:
        row = progress_row(self.plan, epoch)
        if row.keys() - set(self.progress.columns):
            self.progress = Cells.read(self.progress.path, ["epoch"]).continued(list(row))
        self.progress.append([row])
        del row["epoch"], row["step"]
        self.tensorboard.scalars(epoch.step, "progress", row)
        self.tensorboard.scalars(epoch.step, "actions", epoch.action_shares)
        self.tensorboard.histograms(epoch.step, epoch.weights)

    def _save_policy(self, epoch: Epoch) -> None:
        names, validation = [checkpoints.LAST], epoch.validation
        facts: dict[str, Any] = {
            "step": epoch.step,
            "reached": bool(validation and validation.reached),
        }
        if epoch.best:
            names.append(checkpoints.BEST)
            facts |= {
                "best_step": epoch.step,
                "best_validation_reward": validation and validation.score,
                "best_validation_episodes": validation and len(validation.episodes),
            }
            if validation and self.settings.best_by:
                facts["best_validation_metric"] = validation.metric(self.settings.best_by)
        if self.settings.checkpoint_epochs and epoch.number % self.settings.checkpoint_epochs == 0:
            names.append(f"step-{epoch.step:010d}")
        settings, spaces = self.settings.model_dump(mode="json"), spec_to_json(self.plan.game.spec)
        checkpoint = checkpoints.Checkpoint(settings, epoch.step, epoch.weights, spaces)
        checkpoints.save(checkpoint, self.run, names)
        folder.update(self.run, **facts)
