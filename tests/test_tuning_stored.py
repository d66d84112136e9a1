"""A finished search that version 0.2.0 made. Its checkpoints and pictures are left out."""

import shutil
import tomllib
from pathlib import Path

import pytest

from in_process import cli, working_in
from rlcli import UserError
from rlcli.experiments.tuning.layout import refuse_part_of_search

SPACE = "learning_rate = { low = 1e-3, high = 1e-1, log = true }\nupdate_epochs = [1, 2]\n"
BEGUN_WITH = (
    "tune ppo --game CartPole-v1 --steps 160 --envs 2 --rollout-steps 16 --batch-size 32 "
    "--hidden 4 --validation-episodes 2 --space space.toml --finalists 1 --seeds 2 --seed 1 "
    "--jobs 1 --out search"
)


@pytest.fixture
def search(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored/format-2-search.zip", tmp_path)
    (tmp_path / "space.toml").write_text(SPACE)
    with working_in(tmp_path):
        yield tmp_path / "search"


@pytest.mark.parametrize("run", ["trials/trial-1", "finalists/trial-2/seed-10001"])
def test_only_tune_may_train_a_stored_searchs_runs(search, run):
    with pytest.raises(UserError, match="`rlcli tune` command again"):
        refuse_part_of_search(search / run)


@pytest.mark.slow
def test_a_stored_search_reports_what_it_did_and_takes_one_more_trial(search):
    tables = {path: path.read_bytes() for path in search.rglob("progress.csv")}
    shown = " ".join(cli(*BEGUN_WITH.split(), "--trials", 4).split())
    assert "trial default complete 20 learning_rate=0.001 update_epochs=10" in shown
    assert "trial 1 complete 9 learning_rate=0.00745 update_epochs=2" in shown
    assert "trial 2 complete 53 learning_rate=0.0126 update_epochs=1" in shown
    assert "Trials: 4 complete, of 4." in shown and "default 20 21.2" in shown
    assert tomllib.loads((search / "trials/trial-3/config.toml").read_text())["seed"] == 4
    assert {run.name for run in search.glob("finalists/*/*")} == {"seed-10001", "seed-10002"}
    assert {run.name for run in search.glob("held-out/*/*")} == {"seed-11001", "seed-11002"}
    assert "update_epochs" in tomllib.loads((search / "best.toml").read_text())
    assert tables == {path: path.read_bytes() for path in tables}
