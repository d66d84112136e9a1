"""Writing a policy's ONNX model, once it has chosen as the policy does on real observations."""

from collections.abc import Generator
from contextlib import closing
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime
from gymnasium.spaces import Box

from rlcli.data.dataset import agent_actions
from rlcli.errors import UserError
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.match import Opponent
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.settings import PlaySettings
from rlcli.export import policy_model as model
from rlcli.rollout.episodes import Episode, Scene
from rlcli.runs.durable import saving
from rlcli.spaces.actions import BoxActions, action_spec
from rlcli.spaces.masks import mask_of
from rlcli.spaces.observations import map_parts, observed_spaces
from rlcli.spaces.players import PLAYER

CHECKED_STEPS, BATCH_SIZE = 500, 50
TOLERANCE = 1e-3  # for another order of sums: of an action's range, or of the largest score


def export_policy(
    saved: SavedPolicy, path: Path, player: str | None = None
) -> tuple[Evaluation, onnxruntime.InferenceSession, int]:
    """Write the model. Return the policy, the model as it runs, and the steps that were checked."""
    if path.suffix != ".onnx" or path.is_dir():
        raise UserError(f"{path} is no name for an ONNX file.\nGive one that ends in .onnx.")
    if saved.run.stored.has_game:
        evaluation = Evaluation.of(saved, PlaySettings(episodes=CHECKED_STEPS, seed=0, greedy=True))
    else:
        evaluation = Evaluation(saved, saved.policy(), seeds=[], max_steps=0)
    policy = evaluation.policy.of_player(player)
    if policy.game.has_opponents:  # it plays all sides
        evaluation = evaluation.against(
            Opponent("itself", policy.actor, policy.mode, policy.weights)
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        content = model.policy_model(evaluation).SerializeToString()
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except UserError:
        raise
    except Exception as error:  # onnxruntime's errors have no narrower class in common
        raise UserError(
            f"onnxruntime cannot run this policy's network: {error}\n"
            "docs/export.md lists what it can. `rlcli.load` runs any policy, with JAX."
        ) from error
    with jax.default_matmul_precision("highest"):  # a GPU's TF32 rounds by as much as TOLERANCE
        steps = _check(session, evaluation)
    with saving(path) as draft:
        draft.write_bytes(content)
    return evaluation, session, steps


def _check(session: onnxruntime.InferenceSession, evaluation: Evaluation) -> int:
    """Have the policy play, and ask the model at each step. Return the number of steps."""
    policy, steps = evaluation.policy, 0
    checked = [x.name for x in session.get_outputs() if x.name != model.PROBABILITIES]
    state = first_state = model.initial_state(policy)
    played = evaluation.scenes(for_screen=False) if evaluation.seeds else _made_up(policy)
    with closing(played) as every:
        scenes = (
            x for x in every if policy.player is None or x.observation[PLAYER] == policy.player
        )
        while steps < CHECKED_STEPS and (batch := list(islice(scenes, BATCH_SIZE))):
            rows = []
            for scene in batch:
                rows.append(_inputs(policy, scene) | {model.STATE: state})
                state = first_state if scene.over else model.as_state(scene.decision.carry)
            feed = {x.name: np.stack([row[x.name] for row in rows]) for x in session.get_inputs()}
            for scene, *outputs in zip(batch, *session.run(checked, feed), strict=True):
                steps += 1
                if not _agrees(policy, scene, *outputs):
                    wanted = policy.spec.actions.to_env(scene.decision.action)
                    raise UserError(
                        f"The ONNX model differs from the policy at step {steps} of its check: "
                        f"it takes {outputs[0]}, and the policy {wanted}. Nothing was written.\n"
                        "An agent of your own must draw no random numbers when it acts greedily."
                    )
    return steps


def _made_up(policy: Policy) -> Generator[Scene]:
    """Yield decisions on random observations, which for a vector lie where the log's did."""
    space, moments = deepcopy(policy.spec.observation_space), policy.weights.normaliser.inputs
    space.seed(0)
    is_vector = (
        isinstance(space, Box) and policy.spec.parts.kind == "vector" and space.dtype.kind == "f"
    )
    while True:
        seen = space.sample()
        if is_vector:
            noise = space.np_random.normal(size=seen.shape)
            seen = np.asarray(moments.mean + moments.variance**0.5 * noise, seen.dtype)
        yield Scene(
            1, policy.decide(seen, True), 0, Episode(0, 1, False, {}), True, observation=seen
        )


def _inputs(policy: Policy, scene: Scene) -> dict[str, Any]:
    own, players = model.Interface.of(policy), policy.spec.players
    space = own.observation_space
    player, observation = players.split(scene.observation) if players else (0, scene.observation)
    parts = map_parts(lambda leaf, x: np.asarray(x, leaf.dtype), space, observation)
    named = zip(observed_spaces(space), jax.tree.leaves(parts), strict=True)
    mask = scene.inputs and mask_of(scene.inputs[0])
    return dict(named) | {
        model.MASK: None if mask is None else mask[0][: action_spec(own.action_space).size],
        PLAYER: np.int64(player),
    }


def _agrees(policy: Policy, scene: Scene, action: np.ndarray, next_state: Any = None) -> bool:
    """Return whether they differ by rounding alone, which may break a tie the other way."""
    decision, actions = scene.decision, action_spec(model.Interface.of(policy).action_space)
    if next_state is not None:
        wanted_state = model.as_state(decision.carry)
        if not np.allclose(next_state, wanted_state, rtol=TOLERANCE, atol=TOLERANCE):
            return False
    if isinstance(actions, BoxActions):
        wanted, space = actions.to_env(decision.action[: actions.size]), actions.space
        slack = TOLERANCE * space.high.astype(float) - TOLERANCE * space.low.astype(float)
        rounding = 4 * np.finfo(space.dtype).eps * abs(wanted)
        return bool((abs(action.astype(float) - wanted) <= slack + rounding).all())
    chosen = agent_actions(action.reshape(1, -1), actions, lambda *_: "the ONNX model")[0]
    ours, its = (decision.scores[actions.positions(x)] for x in (decision.action, chosen))
    scale = abs(decision.scores[np.isfinite(decision.scores)]).max()
    return bool(np.allclose(its, ours, rtol=0, atol=TOLERANCE * scale))
