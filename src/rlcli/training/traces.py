"""Keeps traced programs on disk. JAX keeps compiled ones, but traces anew to look them up."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import platformdirs

import rlcli
from rlcli.runs import folder
from rlcli.runs.format import sync
from rlcli.training.plan import Plan

MOST_KEPT = 200


class Traces(NamedTuple):
    """`key` stands for all that a run's programs depend on but their arguments, or is None."""

    key: str | None
    platform: str

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Only rlcli's own code is known not to have changed, so a user's is always traced."""
        assert plan.compiled
        settings, platform = plan.settings, plan.device.platform
        is_ours = type(plan.compiled.rules).__module__.startswith("rlcli.")
        is_ours &= plan.agent.kind.is_built_in and not (settings.torso or plan.callbacks)
        if not (
            plan.keeps_traces and is_ours and jax.config.values["jax_enable_compilation_cache"]
        ):
            return cls(None, platform)
        source = b"".join(map(Path.read_bytes, sorted(Path(rlcli.__file__).parent.rglob("*.py"))))
        fixed = settings.model_dump(exclude={"seed", *plan.agent.hyperparameters})
        software = hashlib.sha256(source).hexdigest(), folder.versions(), jax.config.values
        return cls(repr((software, platform, plan.protocol, fixed)), platform)

    def kept(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that is traced once on a machine. `jax.export` must know its result."""

        @wraps(function)
        def call(*args: Any) -> Any:
            leaves, tree = jax.tree.flatten(args)
            shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
            name = hashlib.sha256(repr((self.key, function.__name__, shapes)).encode()).hexdigest()
            path = platformdirs.user_cache_path("rlcli-traces") / name
            try:
                program = bytearray(path.read_bytes())
            except OSError:
                flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
                program = jax.export.export(flat, platforms=[self.platform])(*shapes).serialize()
                _store(path, program)
            return jax.export.deserialize(program).call(*leaves)

        return call if self.key else function


def _store(path: Path, program: bytearray) -> None:
    with suppress(OSError):  # with a read-only home, each run traces
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(program)
        sync(draft)
        draft.replace(path)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MOST_KEPT]:
            old.unlink()
