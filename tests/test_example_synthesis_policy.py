"""`examples/synthesis_policy.py`: one policy, handed on from design to design."""

import json
import runpy
from pathlib import Path

import pytest

from rlcli.runs import checkpoints

FILE = Path(__file__).parent.parent / "examples/synthesis_policy.py"


@pytest.mark.slow
def test_the_last_policy_has_seen_every_small_design(tmp_path):
    runpy.run_path(str(FILE))["main"](tmp_path, rounds=1, steps=8)
    results = [json.loads(file.read_text()) for file in tmp_path.glob("*/best/result.json")]
    assert [result["proof"] for result in results] == ["proved"] * 10
    first, last = (
        checkpoints.load(tmp_path / run / "checkpoints/best").arrays["normaliser.inputs.seen"]
        for run in ("0-multiplier", "last")
    )
    assert last == pytest.approx(10 * first, rel=0.01)
