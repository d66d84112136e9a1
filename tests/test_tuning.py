import shutil
import subprocess
import time
import tomllib
from pathlib import Path

import optuna
import psutil
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

import rlcli
from helpers import COMMAND, ENVIRONMENT, read_csv
from in_process import cli, working_in
from probes import ONLINE_AGENTS
from rlcli import UserError
from rlcli.analysis.results import setting_label
from rlcli.cli.views.tuning import _conclude
from rlcli.experiments.settings import Budget, Request
from rlcli.experiments.tuning import study as studies
from rlcli.experiments.tuning.layout import FINALISTS, HELD_OUT, refuse_part_of_search
from rlcli.experiments.tuning.search import BLOCKS, Search
from rlcli.experiments.tuning.space import point_of
from rlcli.experiments.tuning.study import present_digests
from rlcli.experiments.tuning.trainer import Trainer
from rlcli.experiments.tuning.verdict import Finalist, beats, read_stage, winner_of
from rlcli.experiments.tuning.worker import Worker
from rlcli.runs import checkpoints, folder
from rlcli.runs.folder import record
from rlcli.training.config import resolve

# Each of ten steps pays its action, so a policy that hardly learns scores about 0.
LEVERS = """
import pathlib, time
import gymnasium, numpy as np

class Levers(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, prices=None):
        pass

    def reset(self, *, seed=None, options=None):
        self.left = 10
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.ones(1, np.float32), float(action[0]), not self.left, False, {}

class Shifted(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 0

def edit(epoch):
    if pathlib.Path(f"edit-in-{epoch.run.name}").exists():
        pathlib.Path(__file__).write_text(pathlib.Path(__file__).read_text() + "# edited")

def wait(epoch):
    while epoch.run.name == "trial-2" and epoch.step > 300 and pathlib.Path("hold").exists():
        pathlib.Path("held").touch()
        time.sleep(0.05)
"""
SMALL = {"steps": 800, "envs": 4, "rollout_steps": 10, "hidden": "4", "validation_episodes": 2}


def search_of(tmp_path, agent="a2c", space=None, deadline=None, trials=1, **flags):
    if space is not None:
        (tmp_path / "space.toml").write_text(space)
    request = Request(
        agent=agent,
        flags={"game": "CartPole-v1"} | flags,
        config=None,
        space=None if space is None else tmp_path / "space.toml",
        budget=Budget(trials=trials, max_seconds=None, finalists=1, seeds=2),
        deadline=deadline,
    )
    return Search.of(request, tmp_path / "search")


def claimed(search):
    return studies.claimed(search, present_digests(search))


def files_in(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def finished_run(out, settings, scores):
    """Write what a search reads of a run. `scores` are its validations, by step."""
    out.mkdir(parents=True)
    folder.create(out, settings, state="finished")
    rows = "".join(f"{step},{score}\n" for step, score in scores.items())
    (out / "progress.csv").write_text(f"step,validation_reward\n{rows}")


@pytest.fixture
def levers(tmp_path):
    (tmp_path / "levers.py").write_text(LEVERS)
    with working_in(tmp_path):
        yield tmp_path / "levers.py"


def opened(search):
    """The study, as Optuna's own tools open it."""
    storage = JournalStorage(JournalFileBackend(str(search / "study.log")))
    return optuna.load_study(study_name=None, storage=storage)


@pytest.mark.parametrize("agent", ONLINE_AGENTS)
def test_each_agent_has_a_space_that_holds_its_default(tmp_path, agent):
    game = "Pendulum-v1" if agent in ("sac", "td3") else "CartPole-v1"
    search = search_of(tmp_path, agent, game=game, gamma=0.5)
    assert len(search.space) > 1 and "gamma" not in search.space  # a given setting stays
    assert point_of(search.default, search.space).keys() == search.space.keys()


def test_a_space_takes_ranges_and_choices_of_any_type(tmp_path):
    space = """
    learning-rate = { low = 1e-2, high = 1, log = true }
    gae_lambda = { low = 0, high = 1 }
    envs = { low = 1, high = 32 }
    hidden = [[8], [64, 64], "64,64"]
    standardise = [true, false]
    """
    search, kinds = search_of(tmp_path, space=space), optuna.distributions
    assert search.space == {
        "learning_rate": kinds.FloatDistribution(1e-2, 1, log=True),
        "gae_lambda": kinds.FloatDistribution(0, 1),
        "envs": kinds.IntDistribution(1, 32),
        "hidden": kinds.CategoricalDistribution(["8", "64,64"]),
        "standardise": kinds.CategoricalDistribution([True, False]),
    }
    with claimed(search) as study:  # the default's rate is outside, and is used all the same
        assert search.settings_of(studies.ask(study, search)) == search.default


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("learning_rat = [0.1]", "Did you mean learning_rate"),
        ("gamma = { low = 0.9, high = 1.1 }", "for gamma:\nBad setting gamma = 1.1"),
        ("gamma = { low = 0.9, hihg = 1 }", "Did you mean high"),
        ("gamma = { low = 0, high = 1, log = true }", "with `log`, above 0"),
        ("gamma = { low = 0.9, high = 0.5 }", "`low` below `high`"),
        ("gamma = 0.9", "Write a list of choices"),
        ("gamma = []", "Write a list of choices"),
        ("envs = { low = 1.5, high = 4 }", "Bad setting envs = 1.5"),
        ("activation = ['relu', 'rleu']", "Bad setting activation = rleu"),
        ("hidden = { low = 8, high = 64 }", "not a number"),
        ("steps = [10, 20]", "steps cannot be tuned"),
        ("game = ['Pong']", "game cannot be tuned"),
        ("value_weight = [1, 2]", "value_weight is given a value"),
        ("", "names no setting"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(tmp_path, space, message):
    (tmp_path / "space.toml").write_text(space)
    flags = ["--game", "CartPole-v1", "--value-weight", 1, "--out", tmp_path / "search"]
    with pytest.raises(UserError, match=message):
        cli("tune", "a2c", "--space", tmp_path / "space.toml", *flags)
    assert not (tmp_path / "search").exists()


def test_a_folder_holds_one_search(tmp_path):
    with claimed(search_of(tmp_path, gamma=0.9)):
        pass
    for other, what in [({"gamma": 0.8}, "gamma"), ({"space": "gamma = [0.9]"}, "the space")]:
        with pytest.raises(UserError, match=f"another search: {what}"):
            claimed(search_of(tmp_path, **other)).__enter__()
    with pytest.raises(UserError, match="something other than a search"):
        claimed(search_of(tmp_path)._replace(out=tmp_path)).__enter__()


@pytest.mark.parametrize(
    "journal",
    [
        "my notes",
        "my notes\n",
        "",
        '{"study_name": "mine"}\n',
        '{"op_code":0,"worker_id":"w","study_name":"rlcli","directions":[2]}\n',
        '[1]\n"text"\n',
    ],
)
def test_a_folder_of_the_users_is_left_alone_whatever_its_files_are_called(tmp_path, journal):
    (tmp_path / "trials/trial-0").mkdir(parents=True)
    (tmp_path / "trials/trial-0/mine.csv").write_text("1,2\n")
    (tmp_path / "best.toml").write_text("mine = true\n")
    (tmp_path / "study.log").write_text(journal)
    before = files_in(tmp_path)
    with pytest.raises(UserError, match="something other than a search"):
        cli("tune", "a2c", "--game", "CartPole-v1", "--out", tmp_path)
    assert files_in(tmp_path) == before


def test_refusing_another_search_changes_no_file(tmp_path):
    with claimed(search_of(tmp_path, gamma=0.9)), (tmp_path / "search/study.log").open("a") as log:
        log.write('{"op_code":4,"wor')
    before = files_in(tmp_path)
    with pytest.raises(UserError, match="another search"):
        claimed(search_of(tmp_path, gamma=0.8)).__enter__()
    assert files_in(tmp_path) == before


def test_searches_with_different_seeds_share_none(tmp_path):
    seeds, budget = [], Budget(trials=2_000, max_seconds=None, finalists=1, seeds=100)
    for seed in (0, 1, BLOCKS - 1):
        search = search_of(tmp_path / str(seed), seed=seed)
        search = search._replace(request=search.request.model_copy(update={"budget": budget}))
        with claimed(search) as study:
            trial = studies.ask(study, search)
        first = search.settings_of(trial).seed
        seeds += range(first, first + budget.trials)
        seeds += [*search.final_folders(FINALISTS, 0), *search.final_folders(HELD_OUT, 0)]
    assert len(set(seeds)) == 3 * 2_200 and search.final_settings(trial, max(seeds))
    with pytest.raises(UserError, match="too large"):
        search_of(tmp_path, seed=BLOCKS)


@pytest.mark.parametrize(
    ("held_out", "verdict"),
    [(5, "not clearly beaten"), (1, "did worse on the held-out"), (9, "Trial 2 beats the default")],
)
def test_the_winners_score_comes_from_seeds_that_did_not_choose_it(
    tmp_path, capsys, monkeypatch, held_out, verdict
):
    monkeypatch.setattr("rlcli.cli.views.tuning._draw_search", lambda *_: None)
    search = search_of(tmp_path, space="gamma = [0.5]", steps=100)
    with claimed(search) as study:
        for score in (1, 2, 3):
            study.tell(studies.ask(study, search).number, score)
    means = {(FINALISTS, 0): 4, (FINALISTS, 2): 77, (HELD_OUT, 0): 5, (HELD_OUT, 2): held_out}
    for (stage, number), mean in means.items():
        for error, run in zip((-1, 1), search.final_folders(stage, number).values(), strict=True):
            finished_run(run, search.default, {50: 0, 100: mean + error, 200: 142})
    _conclude(search, study, *(read_stage(search, study, x) for x in (FINALISTS, HELD_OUT)))
    shown = " ".join(capsys.readouterr().out.split())
    assert "default 1 4 0.995 2 3 77 0.5" in shown
    assert f"default 5 4 to 6 2 {held_out} {held_out - 1} to {held_out + 1}" in shown
    assert verdict in shown


@pytest.mark.parametrize("name", ["levers.py", "shifted.py", "prices.csv"])
def test_a_search_does_not_go_on_with_an_edited_file(tmp_path, levers, name):
    shutil.copy(levers, "shifted.py")
    (tmp_path / "prices.csv").write_text("1,2\n")
    parts = {"wrappers": ["shifted.py:Shifted"], "game_args": {"prices": "prices.csv"}}
    search = search_of(tmp_path, game="levers.py:Levers", **parts)
    with claimed(search):
        original = (tmp_path / name).read_text()
    (tmp_path / name).write_text(f"{original}# edited\n")
    before = files_in(search.out)
    with pytest.raises(UserError, match=f"{name} was edited"):
        claimed(search).__enter__()
    assert files_in(search.out) == before
    (tmp_path / name).write_text(original)
    with claimed(search):
        pass


def test_a_search_notices_an_edit_of_its_config_while_it_runs(tmp_path):
    (config := tmp_path / "config.toml").write_text("gamma = 0.9")
    request = search_of(tmp_path).request.model_copy(update={"config": config})
    search = Search.of(request, tmp_path / "search")
    with claimed(search):
        worker = Worker(search)
        config.write_text("gamma = 0.5")
        with pytest.raises(UserError, match=r"config\.toml was edited"):
            worker.work()


def test_a_search_from_before_it_kept_digests_is_checked_by_its_runs(tmp_path, levers):
    search = search_of(tmp_path, game="levers.py:Levers")
    with studies.claimed(search, {}):
        finished_run(search.trial_folder(0), search.default, {})
    folder.update(search.trial_folder(0), sources={"levers.py": 0})
    with pytest.raises(UserError, match=r"levers\.py was edited"):
        claimed(search).__enter__()


def test_only_tune_may_train_a_searchs_runs(tmp_path, monkeypatch):
    search = search_of(tmp_path)
    with claimed(search):
        runs = [*search.final_folders(FINALISTS, 0).values(), search.trial_folder(0)]
        runs += search.final_folders(HELD_OUT, 0).values()
    others = search.out / "best-again", tmp_path / "trials/trial-0"
    for run in (*runs, *others):
        run.mkdir(parents=True)
    (tmp_path / "link").symlink_to(search.trial_folder(0))
    (tmp_path / "study.log").write_text("my notes\n")
    monkeypatch.chdir(runs[0])
    for path in (*runs, runs[0].parent, search.out, tmp_path / "link", Path()):
        with pytest.raises(UserError, match="`rlcli tune` command again"):
            cli("resume", path)
        with pytest.raises(UserError, match="`rlcli tune` command again"):
            rlcli.resume(path)
    for path in others:
        refuse_part_of_search(path)


def test_a_trial_has_the_settings_that_its_best_toml_gives(tmp_path):
    search = search_of(tmp_path, "ppo", space='network = ["lstm"]', game="MountainCar-v0")
    with claimed(search) as study:
        _, trial = studies.ask(study, search), studies.ask(study, search)
    search.write_best(trial)
    again = resolve("ppo", {"seed": 5, "checkpoint_epochs": 0}, search.out / "best.toml").settings
    assert again == search.final_settings(trial, seed=5) and again.envs != search.default.envs


def test_a_trial_that_keeps_killing_its_worker_fails_and_the_search_goes_on(tmp_path):
    def killed(settings, out, pruning):
        out.mkdir(parents=True, exist_ok=True)
        folder.create(out, settings)
        raise SystemExit

    search = search_of(tmp_path, trials=2)
    with claimed(search) as study:
        study.tell(studies.ask(study, search).number, 1)
        worker = Worker(search)
        worker.trainer.train = killed
        for _ in range(3):
            with pytest.raises(SystemExit):
                worker.work()
        assert [trial.state.name for trial in study.trials] == ["COMPLETE", "FAIL", "RUNNING"]


def test_only_intervals_that_lie_apart_beat_the_default():
    default, close = Finalist(0, [1, 2, 3, 4, 5], 0), Finalist(1, [2, 3, 4, 5, 6], 0)
    far, lucky = Finalist(2, [7, 8, 9, 8, 7], 0), Finalist(3, [99, 99, 99, 99], 1)
    assert winner_of([default, close, far, lucky]) is far and beats(far, default)
    assert winner_of([default, close]) is close and not beats(close, default)
    assert winner_of([default, default._replace(trial=4)]) is default


def test_a_label_is_rounded_as_far_as_it_still_tells_values_apart():
    assert setting_label("learning_rate", 0.0012520653814999472) == "learning_rate=0.00125"
    assert setting_label("tau", 0.012341, [0.012341, 0.012349, None]) == "tau=0.01234"
    assert setting_label("gamma", 0.9999) == "gamma=0.9999"


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_a_trial_on_another_trials_program_is_the_run_that_train_makes(tmp_path, compiled):
    search = search_of(tmp_path, compiled=compiled, **SMALL)
    trainer, other = Trainer(search), {"seed": 3, "learning_rate": 0.02, "gamma": 0.9}
    trainer.train(search.default, tmp_path / "first")
    trainer.train(search.default.changed(**other), tmp_path / "second")
    (built,) = trainer.built.values()
    kind = "compiled" if compiled else "learner"
    ((_, program),) = (each for key, each in built.agent.programs.items() if key[0] == kind)
    assert program._cache_size() == 1
    rlcli.train("a2c", config=tmp_path / "second/config.toml", out=tmp_path / "alone")
    first, second, alone = (
        checkpoints.digest(checkpoints.load(tmp_path / name / "checkpoints/last").arrays)
        for name in ("first", "second", "alone")
    )
    assert first != second == alone


@pytest.mark.slow
def test_a_trial_that_diverges_is_poor_and_a_late_search_ends_with_its_finalists(tmp_path):
    huge = "learning_rate = [1e30]"
    search = search_of(
        tmp_path, space=huge, trials=2, optimiser="sgd", max_gradient_norm=0, **SMALL
    )
    with claimed(search) as study:
        Worker(search).work()
        assert [trial.state for trial in study.trials] == [TrialState.COMPLETE, TrialState.PRUNED]
        assert study.trials[1].user_attrs["ending"] == "diverged" and study.best_trial.number == 0
        late = {"deadline": 1.0, "budget": search.request.budget.model_copy(update={"trials": 9})}
        Worker(search._replace(request=search.request.model_copy(update=late))).work()
        assert len(study.trials) == 2
    assert len(Finalist.read(search, FINALISTS, study.trials[0]).scores) == 2


@pytest.mark.slow
def test_a_trial_that_ends_within_an_epoch_has_its_last_score(tmp_path, levers, monkeypatch):
    monkeypatch.setattr("rlcli.training.loop.Loop._is_late", lambda loop: loop.engine.step > 400)
    search = search_of(tmp_path, game="levers.py:Levers", epoch_steps=400, **SMALL)
    with claimed(search) as study:
        Worker(search)._run_trial(studies.ask(study, search))
    rows = read_csv(search.trial_folder(0) / "progress.csv")
    scores = {int(row["step"]): float(row["validation_reward"]) for row in rows}
    first, last = scores
    assert first == 400 < last < 800 and scores[first] != scores[last] == study.trials[0].value
    assert study.trials[0].intermediate_values == pytest.approx(scores)


@pytest.mark.slow
def test_a_run_during_which_a_file_is_edited_does_not_count(tmp_path, levers):
    flags = SMALL | {"steps": 80, "callbacks": ["levers.py:edit"]}
    search = search_of(tmp_path, game="levers.py:Levers", trials=2, **flags)
    with claimed(search) as study:
        worker = Worker(search)
        for run in ("trial-0", "trial-1", "seed-10001"):
            (tmp_path / f"edit-in-{run}").touch()
            with pytest.raises(UserError, match=r"levers\.py was edited"):
                worker.work()
            assert not list(search.out.rglob(run))
            (tmp_path / f"edit-in-{run}").unlink()
            levers.write_text(LEVERS)
        assert [trial.state.name for trial in study.trials] == ["COMPLETE", "FAIL", "COMPLETE"]


@pytest.mark.slow
def test_a_killed_search_goes_on_and_its_winner_beats_a_poor_default(tmp_path):
    (tmp_path / "levers.py").write_text(LEVERS)
    (tmp_path / "space.toml").write_text("learning_rate = [1e-9, 1]")
    (tmp_path / "hold").touch()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    command = [*COMMAND, "tune", "a2c", "--game", "levers.py:Levers", "--space", "space.toml"]
    command += [*flags, "--callback", "levers.py:wait", "--out", "s"]
    command += ["--trials", "8", "--finalists", "1", "--seeds", "3", "--optimiser", "sgd"]
    options = {"cwd": tmp_path, "env": ENVIRONMENT, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*command, "--jobs", "1"], **options)
    while not (tmp_path / "held").exists():
        assert process.poll() is None
        time.sleep(0.05)
    for each in (*psutil.Process(process.pid).children(), process):
        each.kill()
    process.communicate()
    assert opened(tmp_path / "s").trials[2].state == TrialState.RUNNING
    with (tmp_path / "s/study.log").open("a") as journal:
        journal.write('{"op_code":4,"wor')
    (tmp_path / "hold").unlink()
    shown = subprocess.run([*command, "--jobs", "2"], check=True, timeout=300, **options).stdout

    trials = opened(tmp_path / "s").trials
    assert len(trials) == 8 and all(trial.state.is_finished() for trial in trials)
    for trial in trials:
        run = tmp_path / f"s/trials/trial-{trial.number}"
        logged = {
            int(x["step"]): float(x["validation_reward"]) for x in read_csv(run / "progress.csv")
        }
        assert trial.intermediate_values == pytest.approx(logged)
        assert record(run)["state"] == "finished"
        assert (max(logged) < 800) == (trial.state == TrialState.PRUNED)
    assert len(list(tmp_path.glob("s/trials/trial-2/tensorboard/*"))) == 2  # one for each process
    assert "beats the default, with their intervals apart" in shown
    seeds = {run.name for run in tmp_path.glob("s/finalists/trial-*/*")}
    assert seeds == {"seed-10000", "seed-10001", "seed-10002"}
    held_out = [run.name for run in tmp_path.glob("s/held-out/trial-*/*")]
    assert sorted(held_out) == sorted(["seed-11000", "seed-11001", "seed-11002"] * 2)
    best = tomllib.loads((tmp_path / "s/best.toml").read_text())
    assert best["learning_rate"] == 1 and "seed" not in best and "epoch_steps" not in best
    run = rlcli.train("a2c", config=tmp_path / "s/best.toml", out=tmp_path / "again")
    assert rlcli.test(run, 1)["mean"] > 5 and (tmp_path / "s/search.png").exists()
