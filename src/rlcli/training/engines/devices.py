"""Which devices a run's programs use. On a CPU that decides their threads, and so their speed."""

from typing import Any, NamedTuple

import jax

from rlcli.agents.adapter import AgentAdapter
from rlcli.system.devices import cpu_devices
from rlcli.system.process import usable_cores

# Parameters times rows. Below this, a gradient step is faster on one thread than on several.
SMALL_UPDATE = 3_000_000
MEDIUM_UPDATE = 25_000_000  # the same, where the game needs the only other core
SHORT_ROLLOUT = 4  # steps that take less time to play than the weights take to copy to an actor


class HostDevices(NamedTuple):
    """`busy_cores` is how many the learner keeps to itself while the game is played."""

    learner: Any
    actor: Any
    busy_cores: int = 0


def takes_turns(agent: AgentAdapter) -> bool:
    """Return whether the actor waits for each update, and does not play during it."""
    return agent.on_policy or agent.settings.rollout_size <= SHORT_ROLLOUT


def host_devices(agent: AgentAdapter, device: Any, cores: int) -> HostDevices:
    """Return the devices for a game that is stepped in Python.

    A device runs one program at a time, so an actor that plays during an update needs its own.
    """
    if device.platform != "cpu":
        return HostDevices(device, device)
    size, (one_thread,) = _update_size(agent), cpu_devices(1, "learner")
    if takes_turns(agent):
        device = one_thread if size <= SMALL_UPDATE else _all_threads(device, cores)
        return HostDevices(device, device)
    (actor,) = cpu_devices(1, "actor")
    if size <= (MEDIUM_UPDATE if cores <= 2 else SMALL_UPDATE):
        return HostDevices(one_thread, actor, busy_cores=1)
    return HostDevices(_all_threads(device, cores), actor)


def mesh_for(agent: AgentAdapter, seeds: int, device: Any, cores: int) -> jax.sharding.Mesh:
    """Return as many devices as can have equal shares of the seeds. On a CPU, each is a core."""
    most = cores if device.platform == "cpu" else jax.local_device_count(device.platform)
    count = max(count for count in range(1, most + 1) if seeds % count == 0)
    if device.platform != "cpu":
        devices = jax.local_devices(backend=device.platform)[:count]
    elif 2 * count <= most and seeds * _update_size(agent) > count * SMALL_UPDATE:
        devices = [_all_threads(device, cores)]  # half the cores would idle, and it can use them
    else:
        devices = cpu_devices(count, "learner")
    return jax.sharding.Mesh(devices, "seed")


def _all_threads(device: Any, cores: int) -> Any:
    """Return a CPU device with a thread for each of the run's cores, however many there are now."""
    return device if cores == usable_cores() else cpu_devices(1, "learner", threads=cores)[0]


def _update_size(agent: AgentAdapter) -> int:
    rows = agent.settings.update_size or agent.settings.rollout_size
    return rows * sum(leaf.size for leaf in jax.tree.leaves(agent.state_shapes.weights))
