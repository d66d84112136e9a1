"""Importing this gives the built-in games their ids in Gymnasium, without importing JAX."""

import gymnasium

BUILT_IN = {title: f"rlcli/{title}-v0" for title in ("Traffic", "FlappyBird", "Catch", "Avoid")}

for title, name in BUILT_IN.items():
    gymnasium.register(name, "rlcli.games.compiled:make_env", kwargs={"title": title})
