"""The user's own torso, from `--torso`."""

import dataclasses
import sys
from functools import partial
from typing import Any

import flax.linen as nn

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedRun


def load_torso(given: Any, received: UntrustedRun | None = None) -> tuple[str, nn.Module]:
    """Return the name to store, and the module, for a name, a Flax class or an instance of one."""
    if isinstance(given, nn.Module):
        fields = [
            f for f in dataclasses.fields(given) if f.init and f.name not in ("parent", "name")
        ]
        values = {f.name: v for f in fields if (v := getattr(given, f.name)) is not f.default}
        return plugins.load(partial(type(given), **values), "torso").name, given
    plugin = plugins.load(given, "torso", received)
    if isinstance(plugin.target, nn.Module):
        return plugin.name, plugin.target
    if not plugin.is_class_of(nn.Module):
        is_nnx = (nnx := sys.modules.get("flax.nnx")) and plugin.is_class_of(nnx.Module)
        what = "an NNX module, and" if is_nnx else "not a Flax module:"
        raise UserError(f"The torso {plugin.name} is {what} a torso is a flax.linen.Module.")
    with user_code(plugin.name, "as it was made"):
        return plugin.name, plugin()
