"""Which devices a run's programs use. On a CPU that decides their threads, and so their speed."""

from typing import Any, NamedTuple

import jax

from rlcli.machine import cpu_devices
from rlcli.process import cores
from rlcli.training.plan import Plan

# Parameters times rows. Below this, a gradient step is faster on one thread than on several.
SMALL_UPDATE = 3_000_000
MEDIUM_UPDATE = 25_000_000  # the same, where the game needs the only other core
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # where the processor has them


class HostDevices(NamedTuple):
    """`busy_cores` is how many the learner keeps to itself while the game is played."""

    learner: Any
    actor: Any
    busy_cores: int = 0


def host_devices(plan: Plan) -> HostDevices:
    """Return the devices for a game that is stepped in Python.

    A device runs one program at a time, so an actor that plays during an update needs its own.
    """
    if plan.device.platform != "cpu":
        return HostDevices(plan.device, plan.device)
    size, (one_thread,) = _update_size(plan), cpu_devices(1, "learner")
    if plan.agent.on_policy:
        device = one_thread if size <= SMALL_UPDATE else plan.device
        return HostDevices(device, device)
    (actor,) = cpu_devices(1, "actor")
    if size <= (MEDIUM_UPDATE if cores() <= 2 else SMALL_UPDATE):
        return HostDevices(one_thread, actor, busy_cores=1)
    return HostDevices(plan.device, actor)


def mesh_for(plan: Plan) -> jax.sharding.Mesh:
    """Return as many devices as can have equal shares of the seeds. On a CPU, each is a core."""
    seeds, platform = len(plan.seeds), plan.device.platform
    most = cores() if platform == "cpu" else jax.local_device_count(platform)
    count = max(count for count in range(1, most + 1) if seeds % count == 0)
    if platform != "cpu":
        devices = jax.local_devices(backend=platform)[:count]
    elif 2 * count <= most and seeds * _update_size(plan) > count * SMALL_UPDATE:
        devices = [plan.device]  # half the cores would idle, and its threads can use them
    else:
        devices = cpu_devices(count, "learner")
    return jax.sharding.Mesh(devices, "seed")


def _update_size(plan: Plan) -> int:
    weights = jax.tree.leaves(plan.agent.state_shapes.weights)
    rows = plan.settings.update_size or plan.settings.rollout_size
    return rows * sum(leaf.size for leaf in weights)
