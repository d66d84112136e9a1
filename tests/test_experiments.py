"""Experiment files, and `rlcli run`."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import COMMAND, ENVIRONMENT, contents, rlcli
from rlcli import UserError
from rlcli.experiments.grid import folder_name, read_grid
from rlcli.experiments.schedule import Schedule, run_all
from rlcli.experiments.worker import Processes, split_cores
from rlcli.runs.folder import create
from rlcli.runs.parts import settings_of

ROOT = Path(__file__).parent.parent
OWN_PARTS, PQN = ROOT / "tests/own_parts.py", f"{ROOT}/examples/pqn.py:PQN"
PPO = '[run]\nagent = "ppo"\ngame = "CartPole-v1"\n'

# It dawdles while a file `slow` exists, and logs the cores that its process may use.
GAME = """
import os, time, gymnasium
from pathlib import Path

class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(9), gymnasium.spaces.Discrete(2)

    def __init__(self, breaks=False):
        self.breaks = breaks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {}

    def step(self, action):
        self.at += 1
        assert not (self.breaks and self.at > 3), "the floor gave way"
        time.sleep(0.05 * Path("slow").exists())
        return self.at, float(action), self.at == 8, False, {"cores": len(os.sched_getaffinity(0))}

gymnasium.register("Walk-v0", Walk)

def mark(epoch):
    (epoch.run / f"called-at-{epoch.step}").touch()
"""
WALK = """
[run]
agent = "a2c"
game = "walk:Walk-v0"
envs = 1
steps = 1600
epoch_steps = 800
save_seconds = 0.5
validation_episodes = 0
"""


def written(folder, text):
    (path := folder / "trial.toml").write_text(text)
    return path


def schedule(folder, text):
    return Schedule.read(written(folder, text), folder / "out", here=True)


def record(run):
    return json.loads(path.read_text()) if (path := run / "run.json").exists() else {}


def weights(run):
    return json.loads((run / "checkpoints/last/policy.json").read_text())["sha256"]


def start(folder, *arguments, environment=ENVIRONMENT):
    command = [*COMMAND, "run", "trial.toml", *arguments]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.toml")), ids=lambda p: p.name)
def test_the_experiments_are_valid(path, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    grid = read_grid(path)
    assert len(Schedule.read(path, tmp_path, here=False).jobs) == len(grid.points) * grid.seeds


@pytest.mark.slow
def test_settings_presets_and_game_arguments_are_crossed(tmp_path):
    jobs = schedule(
        tmp_path,
        'seeds = 2\n[run]\nagent = "pg"\ngame = "Traffic"\nseed = 5\ngame_args.rows-behind = 3\n'
        '[grid]\npreset = ["default", "original"]\nhidden = [[8, 8]]\n'
        "[grid.game_args]\nside_lanes = [1, 2]",
    ).jobs
    found = [(j.settings.preset, j.settings.game_args["side_lanes"], j.settings.seed) for j in jobs]
    assert found == [(p, n, s) for p in ("default", "original") for n in (1, 2) for s in (5, 6)]
    assert {(j.settings.hidden, j.settings.game_args["rows_behind"]) for j in jobs} == {((8, 8), 3)}
    assert jobs[-1].folder == tmp_path / "out/preset=original,hidden=8,8,side_lanes=2/seed-6"
    assert not (tmp_path / "out").exists()


def test_a_file_as_people_save_it(tmp_path):
    path = tmp_path / "saved.toml"
    text = f"seeds = 2e0\n{PPO}steps = 1e6\n[grid]\nlearning-rate = [1e-3]"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    jobs = Schedule.read(path, tmp_path / "out", here=True).jobs
    assert [job.settings.steps for job in jobs] == [1_000_000] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"sedes = 3\n{PPO}", "Did you mean seeds"),
        (f"{PPO}[gird]", "Did you mean grid"),
        (f"{PPO}[grid]\nlearning_rat = [1]", "Did you mean learning_rate"),
        ('[run]\nagnet = "ppo"', "Did you mean agent"),
        ('[run]\ngame = "Pong"', "No agent"),
        (f"{PPO}seeds = 3", "top of the file"),
        (f"seeds = 0\n{PPO}", "seeds = 0"),
        (f"{PPO}[grid]\ngamma = 0.9", "must be a list"),
        (f"{PPO}[grid]\ngamma = []", "must be a list"),
        (f'{PPO}[grid]\nagent = ["dqn"]', "both"),
        (f'{PPO}wrapper = "a:B"\nwrappers = []', "both wrapper and wrappers"),
        (f'{PPO}callbacks = ["os:nothing"]', "Unknown callback"),
        (f"{PPO}[grid]\ngamma = [0.9, 2]", "for gamma=2:\nBad setting gamma"),
        (f"{PPO}[grid]\ngamma = [0.9, 0.9]", "named twice"),
        (f"seeds = 2\n{PPO}[grid]\nseed = [1, 2]", "named twice"),
        (
            PPO + "[grid]\n" + "".join(f"k{n} = {[*range(10)]}\n" for n in range(30)),
            "most is 2,000",
        ),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=rf"(?s)trial\.toml.*{cause}"):
        schedule(tmp_path, text)


@given(st.sampled_from(["design", "torso"]), st.text(max_size=300), st.text(max_size=300))
def test_any_two_values_have_two_plain_folders(key, one, other):
    names = {folder_name({key: value}) for value in (one, other)}
    assert len(names) == len({one, other})
    assert all(name.isascii() and "/" not in name and len(name) < 120 for name in names)


def test_folders_keep_their_released_names():
    assert folder_name({"agent": "ppo", "hidden": []}) == "agent=ppo,hidden="
    assert folder_name({"game": "walk:Walk-v0"}) == "game=walk_Walk-v0-c1d4d242"


@pytest.mark.slow
def test_a_users_parts_are_axes_with_short_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".lock").touch()  # another program's, which makes no run of the folder
    for name in ("a.py", "b.py"):
        shutil.copy(OWN_PARTS, name)
    axes = (
        f'agent = ["{PQN}"]\ntorso = ["", "a.py:Net", "b.py:Net", "b.py:Net(filters=3)"]\n'
        'wrapper = [["a.py:Bonus(1)", "a.py:Bonus(2)"]]\ncallbacks = [[]]'
    )
    jobs = schedule(tmp_path, f'[run]\ngame = "a.py:Lamp"\n[grid]\n{axes}').jobs
    assert [job.label for job in jobs] == [
        f"agent=PQN,torso={torso},wrappers=Bonus(1)+Bonus(2),callbacks=none"
        for torso in ("none", "a.py:Net", "b.py:Net", "Net(filters=3)")
    ]
    assert [job.settings.torso for job in jobs[:2]] == [None, f"{tmp_path}/a.py:Net"]
    assert jobs[1].folder.parent.name.startswith("agent=PQN,torso=Net,wrappers=Bonus_1_+Bonus_2_,")


@pytest.mark.slow
def test_a_worker_gets_the_files_own_functions_and_callbacks(tmp_path):
    shutil.copy(OWN_PARTS, tmp_path / "mine.py")
    written(
        tmp_path,
        f'[run]\nagent = "{PQN}"\ngame = "mine:make_lamp"\ngame_args.pay = 0\n'
        'wrappers = ["mine.py:Bonus(5)"]\ntorso = "mine:Net"\nhidden = [4]\n'
        "envs = 2\nrollout_steps = 8\nbatch_size = 16\nsteps = 32\nepoch_steps = 16\n"
        'validation_episodes = 1\n[grid]\ncallbacks = ["", "mine:stop"]',
    )
    assert "2 finished" in rlcli("run", "trial.toml", cwd=tmp_path).stdout
    assert "2 skipped" in rlcli("run", "trial.toml", cwd=tmp_path).stdout
    shown = rlcli("compare", "runs", "--game", "mine:make_lamp", "--json", cwd=tmp_path).stdout
    rows = json.loads(shown)["configurations"]
    assert [(row["configuration"], row["steps"], row["mean"]) for row in rows] == [
        ("PQN callbacks=none", 32, 0),
        ("PQN callbacks=stop", 16, 0),
    ]


@pytest.mark.parametrize("marker", ["run.json", "seeds.json"])
@pytest.mark.parametrize(
    "line",
    [
        'agent = "THEIRS/code.py:Agent"',
        'game = "THEIRS/code.py:Game-v0"',
        'game = "theirs.code:Game"',
        'torso = "THEIRS/code.py:Net"',
        'wrapper = "THEIRS/code.py:Wrapper"',
        'callback = "THEIRS/code.py:log"',
        """wrappers = ["os:mkdir"]""",
    ],
)
def test_a_file_that_came_with_a_run_executes_nothing(tmp_path, monkeypatch, marker, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / marker).touch()
    (theirs / "code.py").write_text("open('executed', 'w').close()")
    lines = {each.split()[0]: each for each in [*PPO.splitlines(), line]}
    path = written(theirs, "\n".join(lines.values()).replace("THEIRS", str(theirs)))
    with pytest.raises(UserError, match="move it out of there"):
        Schedule.read(path, tmp_path / "out", here=False)
    assert not (tmp_path / "executed").exists()


def test_a_file_may_lie_in_its_own_out_beside_its_code(tmp_path):
    (tmp_path / "mine.py").write_text("def log(epoch): ...")
    path = written(tmp_path, f'{PPO}\ncallback = "{tmp_path}/mine.py:log"')
    with Schedule.read(path, tmp_path, here=False).claimed():
        (job,) = Schedule.read(path, tmp_path, here=False).jobs
    assert job.overrides["callbacks"] == [f"{tmp_path}/mine.py:log"]


def test_a_stored_config_of_built_in_parts_is_an_experiment(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format-1.zip", tmp_path)
    (job,) = Schedule.read(tmp_path / "pendulum-ppo/config.toml", tmp_path / "out", here=True).jobs
    assert job.settings == settings_of(tmp_path / "pendulum-ppo").changed(game_as_is=False)


def test_a_run_that_is_older_than_a_game_argument_is_still_the_experiments(tmp_path):
    design = ROOT / "tests/circuits/toggle.blif"
    text = '[run]\nagent = "a2c"\ngame = "Synthesis"\npreset = "original"\n'
    text += f'game_args.design = "{design}"'
    (job,) = schedule(tmp_path, text).jobs
    older = {key: value for key, value in job.settings.game_args.items() if key != "pace"}
    job.folder.mkdir(parents=True)
    create(job.folder, job.settings.model_copy(update={"game_args": older}))
    assert schedule(tmp_path, text).jobs == [job]


def test_a_begun_run_that_names_other_code_is_refused_unread(tmp_path):
    (job,) = schedule(tmp_path, PPO).jobs
    job.folder.mkdir(parents=True)
    (tmp_path / "code.py").write_text(f"open('{tmp_path}/executed', 'w').close()")
    create(job.folder, job.settings.changed(torso=f"{tmp_path}/code.py:Net"))
    with pytest.raises(UserError, match="holds a run with torso = "):
        schedule(tmp_path, PPO)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("metadata", ['"format": 1', '"format": 2, "problem": "NOT equivalent"'])
def test_a_finished_run_with_a_problem_fails_every_time(tmp_path, metadata):
    (job,) = schedule(tmp_path, '[run]\nagent = "ppo"\ngame = "CartPole-v1"').jobs
    (job.folder / "best").mkdir(parents=True)
    (job.folder / "run.json").write_text(f'{{{metadata}, "state": "finished"}}')
    if "problem" not in metadata:
        (job.folder / "best/result.json").write_text('{"proof": "different"}')
    *_, (status,) = run_all([job], Processes(1), threading.Event())
    assert status.state == "failed" and "NOT equivalent" in status.problem


def test_cores_are_shared_out():
    assert split_cores([0, 1, 4, 5, 6], 2) == [[0, 1], [4, 5, 6]]
    assert split_cores([0, 1], 3) == [[0, 1]] * 3


@pytest.mark.slow
def test_a_stopped_experiment_goes_on_and_a_failure_stops_no_other(tmp_path):
    (tmp_path / "walk.py").write_text(GAME)
    written(tmp_path, f'{WALK}metrics = ["cores"]\n[grid]\ngame_args.breaks = [true, false]')
    assert rlcli("run", "trial.toml", "--dry-run", cwd=tmp_path).stdout.count("train ") == 2
    assert not (tmp_path / "runs").exists()

    (tmp_path / "slow").touch()
    broken, sound = (tmp_path / f"runs/trial/breaks={v}/seed-0" for v in ("true", "false"))
    process = start(tmp_path, "--jobs", "2")
    wait_for(lambda: record(sound).get("saved_step"), process)
    process.send_signal(signal.SIGINT)
    assert "same command again" in process.communicate()[0]
    assert (process.returncode, record(sound)["state"]) == (130, "interrupted")
    first_episode = (sound / "episodes.csv").read_text().splitlines()[1]
    assert 2 * int(first_episode.split(",")[-1]) <= len(psutil.Process().cpu_affinity()) + 1

    (tmp_path / "slow").unlink()
    began = record(sound)["started"]
    again = rlcli("run", "trial.toml", cwd=tmp_path, status=1, traceback=True)  # the game's own
    assert "the floor gave way" in again.stderr
    assert [record(sound)[key] for key in ("state", "step", "started")] == ["finished", 1600, began]
    assert record(broken)["state"] == "failed"

    before = contents(sound)
    written(tmp_path, f'{WALK}metrics = ["cores"]\n[grid]\ngame_args.breaks = [false]')
    assert "1 skipped" in rlcli("run", "trial.toml", cwd=tmp_path).stdout
    written(tmp_path, f'{WALK}metrics = ["cores"]\ngamma = 0.5\n[grid]\ngame_args.breaks = [false]')
    refusal = rlcli("run", "trial.toml", cwd=tmp_path, status=2).stderr
    assert "gamma = 0.99, and trial.toml gives 0.5" in refusal
    assert contents(sound) == before


def is_training(process):
    return (
        process.status() != psutil.STATUS_ZOMBIE and "rlcli.experiments.worker" in process.cmdline()
    )


@pytest.mark.slow
def test_runs_outlive_a_ray_node_and_a_process(tmp_path, monkeypatch):
    # Ray is to stay on the loopback interface, and to report to nobody.
    quiet = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    for name, value in quiet.items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster

    # Even with the dashboard and the statistics off, that process asks cloud metadata addresses.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)

    (tmp_path / "walk.py").write_text(GAME)
    (tmp_path / "slow").touch()
    # They are twins, but for what they keep.
    written(tmp_path, f'{WALK}callback = "walk:mark"\n[grid]\ncheckpoint_epochs = [1, 2]')
    runs = [tmp_path / f"runs/trial/checkpoint_epochs={n}/seed-0" for n in (1, 2)]
    node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "include_dashboard": False}
    notice_soon = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"_system_config": notice_soon})
    try:
        second = cluster.add_node(**node)
        process = start(tmp_path, "--ray", cluster.address, environment=ENVIRONMENT | quiet)
        wait_for(lambda: all(record(run).get("saved_step") for run in runs), process)
        raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
        doomed = [raylet, *raylet.children(recursive=True)]
        (lost,) = (p.cmdline()[-1] for p in doomed if is_training(p))
        logged = (tmp_path / lost / "episodes.csv").stat().st_size
        # The other run loses only its process, as it would to a lack of memory.
        workers = psutil.Process().children(recursive=True)
        for each in {*doomed, *(p for p in workers if is_training(p))}:
            each.kill()
        # Once a run goes on, Ctrl-C must let it save.
        wait_for(lambda: any(len(list(run.glob("tensorboard/*"))) > 1 for run in runs), process)
        (going,) = (run for run in runs if len(list(run.glob("tensorboard/*"))) > 1)
        (trainer,) = filter(is_training, psutil.Process().children(recursive=True))
        assert trainer.environ()["CUDA_VISIBLE_DEVICES"] == ""
        assert trainer.environ()["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        process.send_signal(signal.SIGINT)
        assert process.wait(100) == 130
        assert record(going)["state"] == "interrupted"
        assert record(going)["saved_step"] == record(going)["step"]

        (tmp_path / "slow").unlink()
        process = start(tmp_path, "--ray", cluster.address, environment=ENVIRONMENT | quiet)
        assert "2 finished" in process.communicate(timeout=200)[0]
    finally:
        cluster.shutdown()
    assert process.returncode == 0 and logged < (tmp_path / lost / "episodes.csv").stat().st_size
    assert sorted(len(list(run.glob("tensorboard/*"))) for run in runs) == [2, 3]  # one a process
    assert weights(runs[0]) == weights(runs[1])
    assert all((run / "called-at-1600").exists() for run in runs)
