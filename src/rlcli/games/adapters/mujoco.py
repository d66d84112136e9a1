"""What MuJoCo needs: a place for its warnings, a camera, and a way to draw with no screen."""

import os
import subprocess
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress

from rlcli.errors import UserError
from rlcli.games.batch import Env
from rlcli.system.process import lacks_screen

BACKENDS = ("egl", "osmesa")
FREE_CAMERA = -1  # also the id of a name that the model lacks
TRIAL = "import mujoco; mujoco.GLContext(8, 8).make_current()"


def is_mujoco(env: Env) -> bool:
    return type(getattr(env.unwrapped, "model", None)).__name__ == "MjModel"


def redirect_warnings(entry_point: str) -> None:
    """Make its warnings Python's. Else each copy prints them, and writes MUJOCO_LOG.TXT here."""
    if "mujoco" in sys.modules or "mujoco" in entry_point:
        with suppress(ImportError):  # making the game will say what to install
            import mujoco

            mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or warnings.warn)


def follow_robot(env: Env, args: Collection[str]) -> None:
    """Film through the model's tracking camera, unless a game argument chooses a camera.

    Gymnasium 1.4 defaults to a camera that stands still, so a robot soon runs out of the picture.
    """
    import mujoco

    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and renderer.camera_id == FREE_CAMERA and not any("camera" in key for key in args):
        renderer.camera_id = mujoco.mj_name2id(renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")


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
