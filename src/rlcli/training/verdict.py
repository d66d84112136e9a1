"""How a run ended up, in one sentence, and the likeliest cause if that is badly."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from statistics import fmean
from time import perf_counter
from typing import Any

from rlcli import rl
from rlcli.data.dataset import Dataset
from rlcli.evaluation.baselines import RANDOM, Baseline
from rlcli.evaluation.evaluator import Evaluator
from rlcli.rollout.episodes import Gain
from rlcli.rollout.seeds import Stream
from rlcli.settings.columns import AGREEMENT, HELD_OUT_LOSS
from rlcli.settings.fields import number
from rlcli.training.epochs import EpochStats
from rlcli.training.events import Verdict
from rlcli.training.trend import Scores, between, still_rises
from rlcli.training.validation import Validator

NOTHING: Any = ()  # the weights of random play
LOOKS = 5  # each at four times as many episodes
CONFIDENCE, LIKELY = 0.999, 0.8  # at each look: to decide, and to be worth more time
TIME_SHARE, MORE_SECONDS = 0.03, 10
OVERWHELMING = 6  # standard errors: more than choosing the best of many validations can give
LARGE_LOSS, CLEAR_GAIN = 0.25, 0.05  # of all that was gained
LOW_EXPLAINED = 0.1  # share of the variance


def judge(
    stats: EpochStats,
    best: rl.Weights,
    validator: Validator,
    seed: int,
    *,
    has_levelled: bool,
    seconds: float,
) -> Verdict:
    """Judge a run that took so many `seconds`. Without validation, it goes by training's."""
    settings = validator.settings
    if settings.validation_episodes and stats.validation_curve:
        curve = stats.validation_curve
        ours, random, has_learned = _against_random(stats, best, validator, seed, seconds)
        compared = f"its best policy scores {number(ours)}, and random play {number(random)}"
        peak = max(curve, key=lambda each: each.mean)
    elif settings.has_opponents:
        return Verdict(None, "No verdict: without validation, self-play has no score.")
    elif stats.training_curve and (settings.init_from or stats.began_at):
        curve = stats.training_curve  # whose start is not that of random play
        peak, late = max(curve, key=lambda each: each.mean), between(curve, 0.5, 1) or curve[-1]
        with closing(_random_player(validator)) as chance:
            episodes = chance.evaluate(NOTHING, Stream.VERDICT.seeds(seed, 8), validator.cap)
        known = Scores.of([episode.score for episode in episodes])
        random, has_learned = known.mean, late.exceeds(known, errors=3)
        compared = f"its later episodes score {number(late.mean)}, and random play {number(random)}"
    elif len(curve := stats.training_curve) > 1:
        peak = max(curve[1:], key=lambda each: each.mean)
        random, late = curve[0].mean, between(curve, 0.5, 1) or curve[-1]
        has_learned = late.exceeds(curve[0], errors=3) or peak.exceeds(curve[0], OVERWHELMING)
        compared = f"its later episodes score {number(late.mean)}, and its first {number(random)}"
    else:
        return Verdict(
            "no_better_than_random",
            "No better than random, as far as can be told: too few episodes ended.",
        )

    if not has_learned:
        return Verdict(
            "no_better_than_random",
            f"No better than random: {compared}; {_cause(stats, settings.is_offline)}.",
        )
    is_newest_best = settings.has_opponents and stats.best_score == curve[-1].mean
    if not is_newest_best and peak.exceeds(
        curve[-1], errors=3, margin=LARGE_LOSS * (peak.mean - random)
    ):
        fall = f"from {number(peak.mean)} at step {peak.step:,.0f} to {number(curve[-1].mean)}"
        return Verdict("fell_back", f"Fell back {fall}; {_cause(stats, settings.is_offline)}.")
    curves = stats.training_curve, stats.validation_curve
    if not has_levelled and still_rises(*curves, CLEAR_GAIN):
        return Verdict("improving", f"Still improving: {compared}.")
    return Verdict("levelled_off", f"Levelled off: {compared}.")


def beside_log(verdict: Verdict, stats: EpochStats, data: Dataset) -> Verdict:
    """Add how the best policy's validation compares with the episodes of its log."""
    if data.returns is None or not stats.best.scores:
        return verdict
    ours, logged = Scores.of(stats.best.scores), Scores.of(data.returns)
    is_above, is_below = ours.exceeds(logged, errors=2), logged.exceeds(ours, errors=2)
    where = "above" if is_above else "below" if is_below else "level with"
    more = f" That is {where} the log's mean return of {number(logged.mean)}."
    return verdict._replace(sentence=verdict.sentence + more)


def without_score(held_out: Mapping[str, float], data: Dataset) -> Verdict:
    """Say what is known of a policy that has played no game."""
    facts = ["the log is too short to hold any steps out"]
    if held_out:
        loss, agreement = number(held_out[HELD_OUT_LOSS]), held_out[AGREEMENT]
        alike = (
            "explains {:.1%} of their variance"
            if data.spec.actions.continuous
            else "takes {:.1%} of them"
        )
        facts = [f"on held-out actions its loss is {loss}, and it {alike.format(agreement)}"]
    if data.returns is not None:
        facts.append(f"the log's own mean return is {number(float(data.returns.mean()))}")
    return Verdict(None, f"No game was played, so there is no score: {'; '.join(facts)}.")


def _random_player(validator: Validator) -> Evaluator:
    game, own = validator.game, validator.evaluator
    baseline = Baseline.of(RANDOM, game)
    return Evaluator(
        baseline.actor,
        baseline.mode,
        game,
        compiled=bool(own.player and game.compiled and not game.compiled.is_port),
        training_envs=validator.settings.envs,
        stop=own.stop,
    )


def _against_random(
    stats: EpochStats, best: rl.Weights, validator: Validator, seed: int, run_seconds: float
) -> tuple[float, float, bool]:
    """Return the best policy's score, that of random play, and whether the first is higher.

    Its validation was picked for being high. So it plays fresh episodes, unless that is far ahead
    or training too has plainly risen.
    """
    own, chance, settings = validator.evaluator, _random_player(validator), validator.settings
    # A game whose validation has few episodes is one whose episodes are costly.
    first = max(settings.validation_episodes, 2)
    looks = [(first if settings.has_opponents else min(first, 8)) * 4**n for n in range(LOOKS)]
    seeds = Stream.VERDICT.seeds(seed, looks[-1])

    def player(evaluator: Evaluator, weights: Any) -> Callable[[int], Sequence[float]]:
        scores: list[float] = []

        def up_to(count: int) -> Sequence[float]:
            if wanted := seeds[len(scores) : count]:
                scores.extend(x.score for x in evaluator.evaluate(weights, wanted, validator.cap))
            return scores

        return up_to

    ours, random = player(own, best), player(chance, NOTHING)
    with closing(chance):
        random(2 if chance.player else 0)  # compiling is not charged to the verdict's time
        start = perf_counter()
        known, training = Scores.of(random(looks[0])), stats.training_curve
        if stats.best.scores:
            validated, late = Scores.of(stats.best.scores), between(training, 0.5, 1)
            has_risen = late and training[0].count > 3 and late.exceeds(training[0], OVERWHELMING)
            if (has_risen or validated.count > 3) and validated.exceeds(
                known, 1 if has_risen else OVERWHELMING
            ):
                return validated.mean, known.mean, True
            if perf_counter() - start > max(TIME_SHARE * run_seconds, MORE_SECONDS / 2):
                return validated.mean, known.mean, validated.exceeds(known, errors=3)
        for count in looks:
            began, gain = perf_counter(), Gain.of(ours(count), random(count))
            is_higher = gain.lower_bound(CONFIDENCE) > 0
            allowed = TIME_SHARE * run_seconds + MORE_SECONDS * (gain.lower_bound(LIKELY) > 0)
            after_next = perf_counter() - start + 3 * (perf_counter() - began)
            if is_higher or after_next > allowed:
                break
    return fmean(ours(0)), fmean(random(0)), is_higher


def _cause(stats: EpochStats, is_offline: bool) -> str:
    """Return the likeliest cause that the run's own figures show."""
    training, validations = Scores.pooled(stats.training_curve), stats.validation_curve
    late = between(stats.training_curve, 0.75, 1)
    if training is None and stats.episode_count < 2 * stats.epochs and not is_offline:
        return "too few episodes ended in training"
    if training and training.mean == training.variance == 0:
        return "no reward was ever seen"
    if training and training.variance**0.5 <= 1e-6 * abs(training.mean):
        return f"every episode of training scored {number(training.mean)}, so none stood out"
    if stats.entropy_gone_at is not None and stats.entropy_gone_at <= stats.step / 2:
        return f"its entropy was gone by step {stats.entropy_gone_at:,}, so it stopped exploring"
    if late and validations and late.exceeds(validations[-1], 3, abs(late.mean) / 4):
        return f"training scores {number(late.mean)}, so the policy needs its random actions"
    if stats.explained is not None and stats.explained < LOW_EXPLAINED:
        return "its values explain nothing, so returns may be luck or depend on what it cannot see"
    if is_offline:
        return "its log may hold too little of good play, or not all that its actions depended on"
    return "its figures show no cause"
