"""Keeps traced programs on disk. JAX keeps compiled ones, but traces anew to look them up."""

import hashlib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax

import rlcli
from rlcli.cache import DiskCache
from rlcli.runs import folder
from rlcli.training.plan import Plan

CACHE = DiskCache("rlcli-traces", most_bytes=50_000_000)


class Traces(NamedTuple):
    """`key` stands for all that a run's programs depend on but their arguments, or is None."""

    key: str | None
    platform: str

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Only rlcli's own code is known not to have changed, so a user's is always traced."""
        assert plan.compiled
        settings, on_cpu = plan.settings, plan.device.platform == "cpu"
        platform = "cpu" if on_cpu else jax.export.default_export_platform()  # "cuda", never "gpu"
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
            if (program := CACHE.get(name)) is None:
                flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
                exported = jax.export.export(flat, platforms=[self.platform])(*shapes)
                CACHE.put(name, program := bytes(exported.serialize()))
            return jax.export.deserialize(bytearray(program)).call(*leaves)

        return call if self.key else function
