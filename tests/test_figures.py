"""The figures to debug with, in progress.csv and TensorBoard, and the live view's curve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcli
from helpers import read_csv
from probes import Outcome, ProbeEnv, settings_with
from rlcli.agents.pg.agent import Reinforce
from rlcli.cli.views.curve import MOST_POINTS, Curve
from rlcli.cli.views.training import TrainingView
from rlcli.rollout.episodes import Episode
from rlcli.settings.columns import USUAL_FIGURES
from rlcli.training.callbacks import Callbacks
from rlcli.training.events import Progress, Started
from rlcli.training.metrics import Metrics

SHORT = {"steps": 2560, "epoch_steps": 1280, "envs": 4, "rollout_steps": 16, "hidden": [8]}


def test_a_mean_is_over_gradient_steps_and_leaves_out_what_is_not_finite():
    updates = [{"updates": n, "a": a, "b": np.nan} for n, a in [(1, 2), (3, 6), (0, 99)]]
    total = sum(map(Metrics.of, [*updates, {"updates": 4, "a": 1, "c": 7}]), Metrics())
    assert total.means() == {"a": 3, "b": None, "c": 7}
    assert Metrics.from_json(total.as_json()).means() == total.means()


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_tensorboard_has_them_ten_times_an_epoch(tmp_path, compiled):
    rate = {"learning_rate": 0.01, "learning_rate_decay": 1, "decay_start": 0}
    rlcli.train("ppo", "Catch", out=tmp_path, compiled=compiled, **SHORT, **rate)
    rows, board = (
        read_csv(tmp_path / "progress.csv"),
        EventAccumulator(str(tmp_path / "tensorboard")),
    )
    assert [name for name in USUAL_FIGURES if not rows[0][name]] == ["td_error"]
    # Rollout n of 40 is learned at a rate of 0.01 (1 - n / 40).
    rates = [float(row["learning_rate"]) for row in rows]
    assert rates == pytest.approx([0.01 * (1 - 9.5 / 40), 0.01 * (1 - 29.5 / 40)])
    entropy = board.Reload().Scalars("train/entropy")
    assert [event.step for event in entropy] == list(range(128, 2561, 128))
    assert np.mean([e.value for e in entropy[:10]]) == pytest.approx(float(rows[0]["entropy"]))
    assert all(row["validation_food"] == row["validation_reward"] != "" for row in rows)


class Reporting(Reinforce):
    def update(self, state, rollout, step):
        return state, {"first_step": step, "entropy": 2.0, "epoch": 3.0}


class Informative(ProbeEnv):
    def __init__(self):
        super().__init__(lambda *_: Outcome(0, 1, terminated=True))

    def step(self, action):
        return *super().step(action)[:4], {"entropy": 5, "reward": 6}


@pytest.mark.slow
def test_an_agents_own_figures_get_columns_and_overwrite_none(tmp_path):
    metrics = ["entropy", "reward"]
    rlcli.train(Reporting, Informative, out=tmp_path, metrics=metrics, **SHORT)
    row = read_csv(tmp_path / "progress.csv")[0]
    expected = {"epoch": "1", "agent_epoch": "3", "first_step": "608"}
    expected |= {"entropy": "5", "validation_entropy": "5", "agent_entropy": "2"}
    expected |= {"validation_reward": "1", "validation_info_reward": "6"}
    assert {name: row.get(name) for name in expected} == expected


@given(st.integers(0, 5 * MOST_POINTS))
def test_a_curve_keeps_the_means_of_equally_many_scores(count):
    curve = Curve()
    for score in range(count):
        curve.add(score)
    size, points = curve.per_point, len(curve.points)
    assert points == count // size < MOST_POINTS
    assert curve.points == [size * index + (size - 1) / 2 for index in range(points)]


def test_the_live_view_does_not_grow_with_the_episodes(tmp_path):
    view = TrainingView(settings_with())
    view.note({0: Started(tmp_path, None, Callbacks((), (), tmp_path, 0))})
    for step in range(50):
        view.note(
            {0: Progress(step, [(step, Episode(step, 1, False, {}))] * 1000, Metrics(), 0, 0, [])}
        )
    held = [x for owner in (view, view.curve) for x in vars(owner).values() if isinstance(x, list)]
    assert sum(map(len, held)) < 2 * MOST_POINTS
    assert view.scores().startswith("episodes 50,000  recent score 49 ")
