"""What MuJoCo needs: a place for its warnings, and a way to draw with no screen."""

import os
import subprocess
import sys
import warnings
from contextlib import suppress

from rlcli.errors import UserError
from rlcli.games.interface import Env
from rlcli.process import lacks_screen

BACKENDS = ("egl", "osmesa")
TRIAL = "import mujoco; mujoco.GLContext(8, 8).make_current()"


def is_mujoco(env: Env) -> bool:
    return type(getattr(env.unwrapped, "model", None)).__name__ == "MjModel"


def redirect_warnings(entry_point: str) -> None:
    """Make its warnings Python's. Else each copy prints them, and writes MUJOCO_LOG.TXT here."""
    if "mujoco" in sys.modules or "mujoco" in entry_point:
        with suppress(ImportError):  # making the game will say what to install
            import mujoco

            mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or warnings.warn)


def choose_backend() -> None:
    """With no screen, set `MUJOCO_GL` to a backend that works, unless the user has set it.

    Each is tried in another process: PyOpenGL keeps the first that it loads, even a broken one.
    """
    if os.environ.get("MUJOCO_GL") or not lacks_screen():
        return
    for backend in BACKENDS:
        command, environment = [sys.executable, "-P", "-c", TRIAL], {"MUJOCO_GL": backend}
        if not subprocess.run(
            command, env=os.environ | environment, capture_output=True
        ).returncode:
            os.environ.update(environment)
            return
    raise UserError(
        "With no screen, MuJoCo draws through EGL or OSMesa, and neither works here.\n"
        "Install one. On Debian or Ubuntu: sudo apt install libosmesa6"
    )
