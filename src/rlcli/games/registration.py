"""The games that come with rlcli, by name. Importing this registers them, without importing JAX."""

import gymnasium

MODULES = {"Traffic": "traffic", "FlappyBird": "flappy_bird", "Catch": "forage", "Avoid": "forage"}
BUILT_IN = {title: f"rlcli/{title}-v0" for title in MODULES}
# Short names for games that are plugged in as a user's would be.
PLUGGED_IN = {"Synthesis": "rlcli.synthesis:Synthesis"}

for title, name in BUILT_IN.items():
    gymnasium.register(name, "rlcli.games.compiled:make_env", kwargs={"title": title})
