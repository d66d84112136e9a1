"""What ten times the replay, the environments or the steps costs: python bench/scaling.py"""

import tempfile
from pathlib import Path

import programs
from programs import Work

PONG = Work("dddqn", "Pong", {"steps": 25_600, "epoch_steps": 10_240}, 1, settled=10_240)
CARTPOLE = Work("ppo", "CartPole-v1", {"steps": 100_000, "epoch_steps": 50_000}, 1, settled=50_000)
TENFOLD = [
    (PONG, "replay_size", 100_000),
    (PONG, "envs", 16),
    (CARTPOLE, "steps", 100_000),
]

print("| work | setting | steps/s | peak GB | times ten: steps/s | peak GB |")
print("|---" * 6 + "|")
for work, name, value in TENFOLD:
    cells = [f"`{work.agent}` on {work.game}", f"`{name}` {value:,}"]
    for times in (1, 10):
        settings = work.settings | {name: times * value, "validation_episodes": 0}
        with tempfile.TemporaryDirectory() as cache:
            measured = programs.rlcli(work._replace(settings=settings), Path(cache))
        cells += [f"{measured.rate:,.0f}", f"{measured.gigabytes:.1f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
