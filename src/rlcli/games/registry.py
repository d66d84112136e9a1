"""Finding an id in Gymnasium's registry, and making its environment."""

import importlib
import re
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import DependencyNotInstalled

from rlcli.errors import UserError, unknown
from rlcli.user_code import user_traceback
from rlcli.registration import BUILT_IN

ALE_ID = r"ale_py\S* (ALE/.*|\w+-v[04])"
EXTRAS = {"box2d": "gymnasium[box2d]", "mujoco": "gymnasium[mujoco]"}  # by Gymnasium's subpackage
PACKAGES = {"cv2": "opencv-python", "sklearn": "scikit-learn", "yaml": "pyyaml", "Box2D": "box2d"}


def _specs() -> list[EnvSpec]:
    """All but those of ale-py, whose games have a pipeline of their own."""
    specs = gymnasium.registry.values()
    return [spec for spec in specs if not re.fullmatch(ALE_ID, f"{spec.entry_point} {spec.id}")]


def ids() -> list[str]:
    return sorted(spec.id for spec in _specs())


def find(name: str) -> str | None:
    """The name as it is registered. Letter case is free, and no version means the newest."""
    module, colon, wanted = name.rpartition(":")
    import_module_of(name)
    stem = re.sub(r"-v\d+$", "", wanted.lower())
    versions = [spec for spec in _specs() if re.sub(r"-v\d+$", "", spec.id).lower() == stem]
    versions.sort(key=lambda spec: (spec.id == wanted, spec.version or 0), reverse=True)
    for spec in versions:
        if wanted.lower() in (spec.id.lower(), stem):
            return module + colon + spec.id
    if versions:
        raise UserError(f"Gymnasium has no {wanted}.\nUse {module}{colon}{versions[0].id}.")
    if colon:
        raise unknown("id", wanted, ids(), f"{module} must pass it to gymnasium.register.")
    return None


def spec_of(name: str) -> EnvSpec:
    return gymnasium.registry[BUILT_IN.get(name) or name.rpartition(":")[2]]


def make(spec: EnvSpec, args: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """Gymnasium's checker is left out: rlcli refuses what matters, in its own words."""
    try:
        with warnings.catch_warnings(action="ignore"):
            env = gymnasium.make(spec, **{**args, "disable_env_checker": True})
    except UserError:
        raise
    except DependencyNotInstalled as error:
        extra = next((name for key, name in EXTRAS.items() if key in str(spec.entry_point)), None)
        remedy = f"Install it: pip install '{extra}'" if extra else str(error)
        raise UserError(f"{spec.id} needs a package that is missing.\n{remedy}") from error
    except ModuleNotFoundError as error:
        raise _missing(spec.id, error) from error
    except Exception as error:
        if refused := [key for key in args if f"unexpected keyword argument '{key}'" in str(error)]:
            raise UserError(f"{spec.id} has no game argument {refused[0]!r}.") from error
        raise user_traceback(error, spec.id, "as it was made") from error
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise UserError(f"{spec.id} has no {space}.\nSet it to one of gymnasium.spaces.")
    return env


def import_module_of(name: str) -> None:
    """That of `module:Id-v0`, which may be in the working directory."""
    module, colon, _ = name.rpartition(":")
    if not colon:
        return
    if not all(part.isidentifier() for part in module.replace("-", "_").split(".")):
        raise UserError(f"{module!r} is not a module's name.\nWrite maze:Maze-v0 for ./maze.py.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        importlib.invalidate_caches()
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise _missing(module, error) from error
        raise UserError(
            f"There is no module {module} in the working directory, and none is installed.\n"
            "Write maze:Maze-v0 for ./maze.py, and run rlcli from its folder. "
            f"For a package: pip install {module.partition('.')[0]}"
        ) from error
    except Exception as error:
        raise user_traceback(error, module, "as it was imported") from error


def _missing(user: str, error: ModuleNotFoundError) -> UserError:
    name = str(error.name).partition(".")[0]
    return UserError(
        f"{user} needs the module {error.name}, which is missing.\n"
        f"If it is a package's: pip install {PACKAGES.get(name, name)}"
    )
