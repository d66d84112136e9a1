"""Faults of a game that would waste a run, looked for before it has a folder."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import jax
import numpy as np

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.evaluator import ENDLESS_STEPS
from rlcli.games.adapters.gym import GymGame
from rlcli.games.game import Game
from rlcli.rollout.episodes import mean_score
from rlcli.rollout.random_play import RandomPlay, SeenPart, Survey, first_ending
from rlcli.rollout.seeds import Stream
from rlcli.settings.common import Settings
from rlcli.system.paths import shown
from rlcli.training.config import RunConfig

STEPS, SECONDS = 100, 1
BASELINE_EPISODES = 10  # in a run without validation
TOO_LARGE = 1e17  # a batch of its squares overflows 32 bits
PRECISION = 1e-6  # about that of 32 bits
LARGE, SMALL = 1e3, 1e-3  # for a network's input, and for that input's deviation


def preflight(config: RunConfig) -> list[str]:
    """Return notices for the user. Raise `UserError` if the run could not go on."""
    settings, game = config.settings, config.game
    notices = config.data.notices() if config.data else []
    if game.has_mask and not (settings.action_masks or "action_masks" in config.chosen):
        notices.append(f"{config.kind.name} lacks `takes_masks`, so the game's mask is not obeyed.")
    if game.resets_itself and settings.workers:
        raise UserError(f"{game.name} is a batch already.\nLeave out --workers.")
    if settings.total_steps <= (warmup := settings.steps_before_learning):
        notices.append(
            f"The run ends within its warm-up of {warmup:,} steps, so it learns nothing."
        )
    kinds = {part.kind for part in jax.tree.leaves(game.spec.parts)}
    if config.chosen.get("normalise_input") and settings.normalise_input and "vector" not in kinds:
        notices.append(
            "--normalise-input does nothing here: it is for vectors, and this game has none."
            + " --images none takes its images as vectors." * ("image" in kinds)
        )
    if isinstance(game, GymGame) and game.is_users:
        survey = Survey.of(game, steps=1 if game.compiled else STEPS, seconds=SECONDS)
        if game.resets_itself and not survey.steps.done.any():  # its autoreset is yet to be seen
            first_ending(game, steps=0, most_steps=20_000, seconds=SECONDS)
        if not game.compiled:
            _check_copies(settings, game)
            notices += (notice for seen in survey.parts for notice in scale_notices(seen, settings))
    return notices


def score_baseline(
    config: RunConfig, baseline: Any, seeds: Iterable[int], *, trust: bool
) -> dict[int, dict[str, Any]]:
    """Return for each seed what a baseline scores on the episodes of its validation."""
    settings, scores = config.settings, {}
    cap = settings.validation_max_steps or config.validation_game.max_steps or ENDLESS_STEPS
    evaluation = Evaluation.on(
        baseline, config.validation_game, [], cap, settings.envs, trust=trust
    )
    name = shown(evaluation.saved.folder) if evaluation.saved else evaluation.name
    for seed in seeds:
        episodes = Stream.VALIDATION.seeds(seed, settings.validation_episodes or BASELINE_EPISODES)
        mean = mean_score(evaluation._replace(seeds=episodes).episodes())
        scores[seed] = {"policy": str(name), "mean": mean, "episodes": len(episodes)}
    return scores


def second_copy_error(game: Game) -> UserError | None:
    """Return what goes wrong as a second environment is made beside a first, if anything does."""
    with closing(RandomPlay(game).begin(seed=0)):
        try:
            RandomPlay(game).begin(seed=1).close()
        except UserError as error:
            return error
    return None


def scale_notices(seen: SeenPart, settings: Settings) -> Iterator[str]:
    """Yield a notice if 32 bits, or the settings that the user chose, lose a part's numbers."""
    if seen.part.dtype != "float32" or not seen.values.size:
        return
    values, is_image = seen.values.astype(float), seen.part.kind == "image"
    if (largest := abs(values).max()) >= TOO_LARGE:
        raise UserError(
            f"{seen.name} reaches {largest:.2g}, which is too large for arithmetic in 32 bits.\n"
            "Scale it down, in the game or in a --wrapper."
        )
    is_normalised = settings.normalise_input and not is_image
    if largest / seen.part.full_scale > LARGE and not (is_normalised or is_image):
        yield f"{seen.name} reaches {largest:.2g}, which a network learns badly from unscaled."

    deviations = values.std(axis=0)
    sizes = abs(values).max(axis=0)
    is_rounding = deviations <= PRECISION * sizes
    if (size := sizes[is_rounding].max(initial=0)) * PRECISION > 1:
        yield (
            f"A number in {seen.name} stays near {size:.2g}, where 32 bits lose changes of less "
            f"than {np.spacing(np.float32(size)):.0g}. If they matter, subtract its offset."
        )
    unit = 10 * settings.input_floor if is_normalised else seen.part.full_scale
    if (least := deviations[~is_rounding].min(initial=np.inf)) < SMALL * unit and not is_image:
        yield f"Numbers in {seen.name} vary by only {least:.1g}, which these settings hardly show."


def _check_copies(settings: Settings, game: Game) -> None:
    """With workers, a game that allows one copy in each process may do."""
    needs_two = (settings.envs > 1 and not game.resets_itself) or settings.validation_episodes
    if needs_two and not settings.workers and (error := second_copy_error(game)):
        raise UserError(
            f"{error}\nA first copy of {plugins.short(game.name)} was made, and a second cannot "
            "be. To train on one, add --envs 1 --validation-episodes 0.\n"
            "If each process may have one, set --workers to the number of --envs."
        ) from error
