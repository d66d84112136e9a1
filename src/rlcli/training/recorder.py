"""Writes a run's events into its folder."""

from pathlib import Path
from statistics import fmean
from typing import Any

from rlcli.evaluation.episodes import mean_metrics, mean_score, of_known
from rlcli.runs import checkpoints, folder
from rlcli.runs.format import sync
from rlcli.runs.table import Table, keep_rows
from rlcli.runs.tensorboard import TensorBoardWriter
from rlcli.settings.columns import EPISODE_COLUMNS, PROGRESS_COLUMNS
from rlcli.settings.dqn import DQNSettings
from rlcli.synthesis import Synthesis
from rlcli.synthesis.best import BestFolder
from rlcli.training.events import Epoch, Event, Progress, Ready, Saving
from rlcli.training.plan import Plan


class Recorder:
    def __init__(self, plan: Plan, run: Path, ready: Ready) -> None:
        """Rows from after the state that training sets out from are dropped: they come again."""
        self.settings, self.run = plan.settings, run
        self.value_name = "max_q" if isinstance(plan.settings, DQNSettings) else "value"
        metrics = plan.game.metric_names
        keep_rows(run / folder.EPISODES, ready.episodes)
        keep_rows(run / folder.PROGRESS, ready.epochs)
        self.progress = Table(run / folder.PROGRESS, (*PROGRESS_COLUMNS, *metrics))
        self.episodes = Table(run / folder.EPISODES, (*EPISODE_COLUMNS, *metrics))
        for table in (self.progress, self.episodes):
            table.append([])
        self.board = TensorBoardWriter(run / folder.TENSORBOARD, ready.step)
        self.circuit = None
        if isinstance(plan.game, Synthesis):
            self.circuit = BestFolder(plan.game.search, run / folder.BEST_CIRCUIT)
        record = folder.record(run)
        exact = ready.exact and record["exact"] and record["versions"] == folder.versions()
        folder.update(run, state="running", step=ready.step, exact=exact)

    def record(self, event: Event) -> None:
        if self.circuit:
            self.circuit.update()
        match event:
            case Progress() if event.episodes:
                rows = [
                    {
                        "step": step,
                        "return": episode.score,
                        "length": episode.length,
                        **episode.metrics,
                    }
                    for step, episode in event.episodes
                ]
                self.episodes.append(rows)
                # TensorBoard gets their mean: a compiled game ends thousands of episodes a second.
                names = rows[0].keys() - {"step"}
                means = {name: of_known(fmean, (row[name] for row in rows)) for name in names}
                self.board.scalars(event.step, "episodes", means)
            case Saving():
                sync(self.progress.path)
                sync(self.episodes.path)
            case Epoch():
                self._save(event)
                figures = _figures(event, self.value_name)
                self.progress.append([{"epoch": event.number, "step": event.step, **figures}])
                self.board.scalars(event.step, "progress", figures)
                self.board.scalars(event.step, "actions", event.action_shares)
                self.board.histograms(event.step, event.weights)

    def close(self) -> None:
        self.board.close()
        if self.circuit:
            self.circuit.pool.close()

    def _save(self, epoch: Epoch) -> None:
        names = [checkpoints.LAST]
        validation = epoch.validation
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
        if self.settings.checkpoint_epochs and epoch.number % self.settings.checkpoint_epochs == 0:
            names.append(f"step-{epoch.step:010d}")
        checkpoint = checkpoints.Checkpoint(self.settings, epoch.step, epoch.weights)
        checkpoints.save(checkpoint, self.run, names)
        folder.update(self.run, **facts)


def _figures(epoch: Epoch, value_name: str) -> dict[str, float | None]:
    figures = {
        "episode": epoch.episode_count,
        "train_reward": mean_score(epoch.episodes),
        f"train_{value_name}": epoch.value,
        "epsilon": epoch.epsilon,
        "loss": epoch.loss,
        "steps_per_second": round(epoch.steps_per_second, 1),
        "seconds": round(epoch.seconds, 2),
        **mean_metrics(epoch.episodes),
    }
    if validation := epoch.validation:
        figures |= {
            "validation_reward": validation.score,
            f"validation_{value_name}": validation.value,
            "validation_episodes": len(validation.episodes),
            "validation_truncated": sum(episode.truncated for episode in validation.episodes),
            "validation_seconds": round(validation.seconds, 2),
        }
    return figures
