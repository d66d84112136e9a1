import os
import signal
import tempfile
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path

# Many tests, and the processes that they start, compile the same programs.
COMPILED = tempfile.TemporaryDirectory()
os.environ["JAX_COMPILATION_CACHE_DIR"] = COMPILED.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Their runs are so short that compiling quickly saves more than fast code would.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
)
if version("jaxlib").startswith("0.10."):  # later versions abort at this flag
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin in every new process
os.environ["XDG_CACHE_HOME"] = COMPILED.name + "/.cache"
os.environ["XDG_STATE_HOME"] = COMPILED.name + "/.state"
os.environ.pop("RLCLI_TRUST", None)
# The trackers stay on this machine, and report to nobody.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "true"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "ORT_DISABLE_TELEMETRY": "1"}
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

import pytest
from hypothesis import settings

from helpers import TINY, rlcli
from rlcli.system.process import tune

tune()
signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job ignores
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    patterns = Path(__file__).with_name("thorough.txt").read_text().replace("[", "[[]").splitlines()
    for item in items:
        if any(fnmatchcase(item.name, pattern) for pattern in patterns):
            item.add_marker(pytest.mark.thorough)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A working directory with an awkward name."""
    return tmp_path_factory.mktemp("work") / "café [red] {x} 50% *"


@pytest.fixture(scope="session")
def training(home):
    """The finished process of a short run on Breakout, made without --out."""
    home.mkdir()
    return rlcli("train", "dddqn", "--game", "breakout", *TINY, cwd=home)


@pytest.fixture(scope="session")
def run(home, training):
    """That run's folder. Tests must not change it."""
    (folder,) = (home / "runs").iterdir()
    return folder
