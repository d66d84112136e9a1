"""What this machine offers a run, through JAX. Without a private name, it is only slower."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any
from unittest import mock

import jax

from rlcli.errors import UserError
from rlcli.system import process
from rlcli.system.cache import DiskCache

CACHE_BYTES = 500_000_000
GONE = ImportError, AttributeError, TypeError  # what a private name gives once it has changed
COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has them
    "xla_gpu_deterministic_ops": True,  # so that a seed repeats a run there too
}
QUICK_COMPILE = {"xla_backend_optimization_level": 1}  # takes half as long


def pick_device(kind: str) -> Any:
    try:
        return jax.devices(None if kind == "auto" else kind)[0]
    except RuntimeError as error:
        raise UserError(
            f"JAX finds no {kind} device.\n"
            "Use --device cpu or, for an NVIDIA GPU, install rlcli with its extra `cuda`."
        ) from error


def start_only(kind: Any) -> None:
    """Before JAX first runs, keep it off the GPUs if this process only trains on a CPU."""
    if kind == "cpu" and process.trains_one_run.is_set():
        jax.config.update("jax_platforms", "cpu")


def visible_gpus() -> list[str]:
    """Return the GPUs that JAX sees, as `CUDA_VISIBLE_DEVICES` names them."""
    if jax.default_backend() != "gpu":
        return []
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",") if named else list(map(str, range(jax.local_device_count())))


@cache
def cpu_devices(count: int, user: str, threads: int = 1) -> list[Any]:
    """Return `count` CPU devices with so many `threads`, which only this `user` of them shares.

    JAX's own CPU device hands the parts of every operation to a thread on each core, which costs a
    small program more than it gains. Threads belong to a client, so these are another client's.
    A lone one runs a program in the caller's thread, which saves waking another.
    """
    try:
        with mock.patch.dict(os.environ, PJRT_NPROC=str(threads)):
            client = import_module("jaxlib.xla_client").make_cpu_client(
                asynchronous=count > 1, num_devices=count
            )
        return client.local_devices()
    except GONE:
        return jax.local_devices(backend="cpu")[:1]


@cache
def compiler_options(*, runs_once: bool = False) -> dict[str, Any]:
    """Return the options for a program, unless this version of XLA no longer knows one."""
    options = QUICK_COMPILE if runs_once else COMPILER_OPTIONS
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def refuse_64_bits() -> None:
    if jax.dtypes.canonicalize_dtype(float).itemsize > 4:
        raise UserError(
            "JAX's 64-bit mode is on, and rlcli trains in 32 bits.\n"
            "Unset JAX_ENABLE_X64, and take jax_enable_x64 out of your code."
        )


def keep_compiled_programs() -> None:
    """Cache compiled programs on disk, unless JAX has been given a cache already.

    JAX's own store never replaces a damaged entry, and to bound its size it scans all of them at
    each write. So rlcli's takes its place, in the function with which JAX opens it.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        ours = DiskCache("rlcli", CACHE_BYTES)
        try:
            private: Any = import_module("jax._src.compilation_cache")
            theirs, folder = private.get_file_cache, str(ours.folder)
            private.get_file_cache = lambda path: (ours, path) if path == folder else theirs(path)
        except GONE:
            folder = f"{ours.folder}-jax"
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextmanager
def running_out(remedy: str) -> Iterator[None]:
    """Report that an array could not be allocated as a `UserError`."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        reason = str(error).partition("\n")[0]
        words = ("RESOURCE_EXHAUSTED", "Out of memory")
        if not (isinstance(error, MemoryError) or any(each in reason for each in words)):
            raise
        raise UserError(
            f"The memory ran out{f': {reason}' if reason else '.'}\n{remedy}"
        ) from error
