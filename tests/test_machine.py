"""Memory, cores and devices."""

import re
import resource
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import psutil
import pytest

import rlcli
from helpers import ENVIRONMENT
from in_process import SHORT
from probes import ONE_NUMBER, agent_for
from rlcli import UserError
from rlcli.experiments import worker
from rlcli.runs import folder
from rlcli.system import cgroups
from rlcli.training import memory
from rlcli.training.engines.host import Learner
from rlcli.training.run import NewRun

GB = 10**9
VERSION_2 = {
    "self": "0::/job/step\n",
    **{"job/memory.max": "900", "job/memory.current": "500", "job/cpu.max": "150000 100000"},
    **{"job/memory.stat": "anon 400\nactive_file 60\ninactive_file 30\nslab_reclaimable 10"},
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
}
VERSION_1 = {
    "self": "5:memory:/job/step\n3:cpu,cpuacct:/job\n",
    **{"memory/job/memory.limit_in_bytes": "900", "memory/job/memory.usage_in_bytes": "500"},
    "memory/job/memory.stat": "active_file 5\ntotal_active_file 70\ntotal_inactive_file 30",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    **{"cpu,cpuacct/cpu.cfs_period_us": "100", "cpu,cpuacct/job/cpu.cfs_period_us": "100"},
    "cpu,cpuacct/job/cpu.cfs_quota_us": "150",
}


@pytest.fixture
def eight_gigabytes(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8 * GB))


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_limit_on_a_group_around_ours_counts(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "self")
    assert (cgroups.free_bytes(), cgroups.cpu_quota()) == (500, 1.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            {"hidden": "65536,8", "batch_size": 65536},
            r"(?s)5\d\.\d GB of it for batches.*--batch-size",
        ),
        ({"workers": 1024, "envs": 1024}, r"(?s)for workers.*Make --workers smaller"),
    ],
)
def test_batches_and_workers_count(eight_gigabytes, flags, message):
    with pytest.raises(UserError, match=message):
        NewRun.of("dqn", {"game": "CartPole-v1"} | flags)


def test_a_limit_on_addresses_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + GB
    monkeypatch.setattr(
        psutil.Process, "rlimit", lambda _, which: {resource.RLIMIT_AS: (limit, -1)}[which]
    )
    with pytest.raises(UserError, match="ulimit -v"):
        NewRun.of("dqn", {"game": "CartPole-v1", "replay_size": 1e8})


def test_a_state_on_a_gpu_must_also_fit_the_host_that_saves_it(eight_gigabytes, monkeypatch):
    gpu = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 80 * GB, "bytes_in_use": 0})

    monkeypatch.setattr(memory, "pick_device", lambda _: gpu)
    config = SimpleNamespace(is_compiled=False, game=SimpleNamespace(thread_safe=True))

    def room(frames):
        return memory.check_memory(config, agent_for(ONE_NUMBER, replay_size=frames))

    assert room(10**8) >= 1
    with pytest.raises(UserError, match=r"GB of memory, .* 8\.0 GB is free"):
        room(10**9)


@pytest.mark.slow
def test_running_out_of_memory_is_told_and_the_run_resumes(tmp_path, monkeypatch):
    flags = SHORT | {"compiled": False, "save_seconds": 0}
    learn = Learner._learn_from

    def greedy(self, rollout, step):
        return (
            jax.numpy.zeros(2**50, "u1").block_until_ready() if step else learn(self, rollout, step)
        )

    with monkeypatch.context() as patch, pytest.raises(UserError, match="memory ran out"):
        patch.setattr(Learner, "_learn_from", greedy)
        rlcli.train("a2c", "CartPole-v1", out=tmp_path, **flags)
    assert folder.record(tmp_path)["saved_step"] == 8
    assert folder.record(rlcli.resume(tmp_path))["step"] == 16


def test_64_bits_are_refused_by_name():
    with jax.enable_x64(True), pytest.raises(UserError, match="64-bit mode"):
        NewRun.of("a2c", {"game": "CartPole-v1"})


def test_jobs_take_the_gpus_in_turn(monkeypatch):
    seen = []
    monkeypatch.setattr(worker, "run_worker", lambda run, named, cwd, gpus, *_: seen.append(gpus))
    workers = worker.Processes(3, gpus=["4", "7"])
    for _ in range(3):
        workers.submit(None, {}).result()
    assert seen == ["4", "7", "4"]


WITHOUT_PRIVATE_NAMES = """
import rlcli
from rlcli.system import devices

def gone(name):
    raise ImportError(name)

devices.import_module, devices.COMPILER_OPTIONS["xla_no_such_option"] = gone, 1
small = {"steps": 32, "envs": 2, "hidden": [], "validation_episodes": 1}
rlcli.train("a2c", "CartPole-v1", out="together", seeds=2, **small)
run = rlcli.train("dqn", "CartPole-v1", out="beside", compiled=False, warmup_steps=16, **small)
print(rlcli.test(rlcli.resume(run, steps=64), episodes=1)["episodes"])
"""


@pytest.mark.slow
def test_it_works_without_jaxs_private_names(tmp_path):
    environment = ENVIRONMENT | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [sys.executable, "-c", WITHOUT_PRIVATE_NAMES]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"1\n"
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["rlcli-jax"]


def test_only_the_package_system_names_a_private_module():
    private = re.compile(r"jaxlib\.|import jaxlib|from jaxlib|\._src\b|from \S+ import _[a-z]")
    files = Path(rlcli.__file__).parent.rglob("*.py")
    assert {x.parent.name for x in files if private.search(x.read_text())} == {"system"}
