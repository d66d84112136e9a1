"""Measure the scripted players of the manual: PYTHONPATH=tests python bench/scripted.py"""

import time

import jax

from drivers import DRIVERS, played, straight_to_the_food
from rlcli.games.built_in.forage import Avoid, Catch
from rlcli.games.built_in.traffic import Traffic

EPISODES = 200


def mean_and_error(values: jax.Array) -> str:
    return f"{values.mean():.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


for frames in (1, 5):
    games = [Traffic(cars=cars, frames_per_step=frames) for cars in (20, 40, 60)]
    for name, driver in DRIVERS.items():
        results = [played(game, driver, EPISODES) for game in games]
        for metric in ("speed", "hard_brakes"):
            cells = " | ".join(mean_and_error(result[metric]) for result in results)
            print(f"| {name}, {frames} frames a step, {metric} | {cells} |", flush=True)
    start = time.perf_counter()
    jax.block_until_ready(played(games[1], DRIVERS["random"], EPISODES))
    print(f"40 cars: {EPISODES * 4000 / (time.perf_counter() - start):,.0f} frames a second")
for game in (Catch(), Avoid()):
    scores = played(game, straight_to_the_food, 100_000)["score"]
    print(f"{type(game).__name__}, straight to the food: {scores.mean():.2f}")
