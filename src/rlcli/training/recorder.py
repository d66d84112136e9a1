"""Writes a run's events into its folder."""

from pathlib import Path
from statistics import fmean

from rlcli.errors import file_access
from rlcli.games.synthesis import Synthesis
from rlcli.runs import checkpoints, folder
from rlcli.runs.board import Board
from rlcli.runs.table import Table
from rlcli.settings.columns import EPISODE_COLUMNS, PROGRESS_COLUMNS
from rlcli.settings.dqn import DQNSettings
from rlcli.training.episodes import mean_metrics, mean_score, of_known
from rlcli.training.events import Epoch, Event, Progress
from rlcli.training.plan import Plan


class Recorder:
    def __init__(self, plan: Plan, run: Path) -> None:
        self.settings, self.run = plan.settings, run
        self.value_name = "max_q" if isinstance(plan.settings, DQNSettings) else "value"
        metrics = plan.game.metric_names
        self.progress = Table(run / folder.PROGRESS, (*PROGRESS_COLUMNS, *metrics))
        self.episodes = Table(run / folder.EPISODES, (*EPISODE_COLUMNS, *metrics))
        for table in (self.progress, self.episodes):
            table.append([])
        self.board = Board(run / folder.TENSORBOARD)
        self.circuit = None
        if isinstance(plan.game, Synthesis):
            with file_access(f"write to {run}"):
                self.circuit = plan.game.begin(run / folder.BEST_CIRCUIT)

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
            self.circuit.workshop.close()

    def _save(self, epoch: Epoch) -> None:
        names = [checkpoints.LAST]
        facts: dict[str, float | None] = {"step": epoch.step}
        if epoch.best:
            names.append(checkpoints.BEST)
            score = epoch.validation.score if epoch.validation else None
            facts |= {"best_step": epoch.step, "best_validation_reward": score}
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
