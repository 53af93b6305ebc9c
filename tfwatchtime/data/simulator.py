"""Simulates seeded watch logs whose true expected watch time is known."""

import dataclasses

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError

_START_MS = 1_767_225_600_000  # 2026-01-01
_DAY_MS = 86_400_000
_PLAYS_PER_SESSION = 10
_SESSION_MS = 20 * 60_000
_CATEGORY_COUNT = 12
_PROMOTED_EXPOSURE_RATIO = 6.0  # How many times as often a promoted video is shown as a new one.
_MEAN_REPLAY_RATIO = 0.6  # A replay's mean length, in durations.


@dataclasses.dataclass(frozen=True)
class _Population:
    """The latent parameters of the users and the videos. Biases, appeals and affinities are logits."""

    duration: np.ndarray
    appeal: np.ndarray
    category: np.ndarray
    is_duration_unknown: np.ndarray
    user_bias: np.ndarray
    category_affinity: np.ndarray
    user_probability: np.ndarray
    item_probability: np.ndarray


def simulate(
    rows: int = 60_000,
    *,
    users: int = 1_500,
    items: int = 800,
    days: int = 10,
    seed: int = 0,
    drift: float = 0.0,
    likes: bool = False,
    lists: int = 0,
    lifetime: int | None = None,
    mood: float = 0.0,
) -> pd.DataFrame:
    """Simulates a log of plays.

    A play is never started (0 s), skipped within seconds, left part-way, completed, or replayed. The probabilities
    depend on the user's bias, the video's appeal and duration, and the user's affinity for its category. One
    video in fifty has no duration in the log.

    Args:
        rows: the number of plays.
        users, items: how many of each exist.
        days: how long the log runs.
        seed: with the same `users` and `items`, a seed gives the same users and videos, whatever the number of rows.
        drift: how fast bias and appeal change: over `n` days, their correlation is `cos(drift * n)`.
        likes: adds the target `is_like`, and its true probability `expected_like`.
        lists: adds two sequences from before the log: `watched`, the user's last `lists` videos, and `finished`, those
            of them that the user did not skip.
        lifetime: makes the catalogue turn over. Each day brings new videos, which are shown to a few users. The
            appealing ones are then promoted, until they are `lifetime` days old. `items` is then the total over the
            whole log.
        mood: groups plays into sessions of about ten videos, and shifts the user's interest by a random amount in each.
            This is the standard deviation of that shift. At 0.8, sessions differ as much as users do.

    Returns:
        The plays in time order: `user_id`, `video_id`, `category`, `time_ms`, `duration` and `watch_time` (seconds),
        and `expected_seconds`, the true mean, which is never a feature.

    >>> log = simulate(20_000)
    >>> bool(abs(log.watch_time.sum() / log.expected_seconds.sum() - 1) < 0.03)
    True
    """
    # A seed's log depends on the order of the draws from each generator.
    population_rng, rng, like_rng, feed_rng, session_rng = np.random.default_rng(seed).spawn(5)
    population = _simulate_population(users, items, population_rng)
    user = rng.choice(users, rows, p=population.user_probability)
    item = rng.choice(items, rows, p=population.item_probability)
    time, session = None, np.arange(rows)
    if mood:
        time, session = _simulate_sessions(rows, days, session_rng)
        user = user[session]
    if lifetime:
        if time is None:
            time = np.sort(feed_rng.integers(days * _DAY_MS, size=rows))
        item = _simulate_feed_items(time // _DAY_MS, days, lifetime, population.appeal, feed_rng)

    initial_interest = population.user_bias[user] + population.appeal[item]
    drifted_interest = population_rng.normal(0, 0.8, users)[user] + population_rng.normal(0, 0.7, items)[item]
    drift_angle = drift * days * np.arange(rows) / rows
    interest = np.cos(drift_angle) * initial_interest + np.sin(drift_angle) * drifted_interest
    interest += population.category_affinity[user, population.category[item]]
    interest += mood * session_rng.normal(size=rows)[session]
    duration = population.duration[item]
    watch_time, expected_seconds = _simulate_watch_times(interest, duration, rng)
    if time is None:
        time = np.sort(rng.integers(days * _DAY_MS, size=rows))

    plays = pd.DataFrame(
        {
            "user_id": user,
            "video_id": item,
            "category": population.category[item],
            "time_ms": _START_MS + time,
            "duration": np.where(population.is_duration_unknown[item], 0, duration),
            "watch_time": watch_time.round(3),
            "expected_seconds": expected_seconds,
        }
    )
    if likes:
        like_probability = _compute_sigmoid(-2.5 + 0.5 * interest + like_rng.normal(0, 1.0, users)[user])
        is_like = _sample_bernoulli(like_probability, rng)
        plays = plays.assign(is_like=is_like.astype(int), expected_like=like_probability)
    if lists:
        for name, sequences in _simulate_sequences(population, lists, population_rng).items():
            plays[name] = sequences[user]
    return plays


def _simulate_population(user_count: int, item_count: int, rng: np.random.Generator) -> _Population:
    return _Population(
        duration=np.exp(rng.normal(3.3, 0.9, item_count)).clip(4, 600).round(2),
        appeal=rng.normal(0, 0.7, item_count),
        category=rng.integers(_CATEGORY_COUNT, size=item_count),
        is_duration_unknown=rng.random(item_count) < 0.02,
        user_bias=rng.normal(0, 0.8, user_count),
        category_affinity=rng.normal(0, 0.5, (user_count, _CATEGORY_COUNT)),
        user_probability=_normalize_weights(rng.lognormal(0, 0.7, user_count)),
        item_probability=_normalize_weights(rng.lognormal(0, 1.0, item_count)),
    )


def _simulate_watch_times(
    interest: np.ndarray, duration: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a random watch time for each play, and its expected value, in seconds.

    Each of the probabilities is conditional on the event before it: start, stay, finish, replay.
    """
    row_count = len(interest)
    start_probability = _compute_sigmoid(2.6 + 0.5 * interest)
    stay_probability = _compute_sigmoid(0.3 + interest)
    finish_probability = _compute_sigmoid(0.7 * interest - 0.9 * np.log(duration / 25))
    replay_probability = _compute_sigmoid(-1.2 + 0.4 * interest - 0.5 * np.log(duration / 25))
    mean_skip_seconds = 0.5 + 2 * duration / (duration + 10)
    mean_partial_ratio = _compute_sigmoid(-0.5 + 0.3 * interest)

    complete_ratio = rng.uniform(1, 1.04, row_count)
    complete_ratio += _sample_bernoulli(replay_probability, rng) * rng.exponential(_MEAN_REPLAY_RATIO, row_count)
    is_finished = _sample_bernoulli(finish_probability, rng)
    partial_ratio = rng.beta(3 * mean_partial_ratio, 3 * (1 - mean_partial_ratio))
    stay_seconds = duration * np.where(is_finished, complete_ratio, partial_ratio)
    is_started = _sample_bernoulli(start_probability, rng)
    has_stayed = _sample_bernoulli(stay_probability, rng)
    skip_seconds = rng.gamma(3, mean_skip_seconds / 3)
    watch_time = is_started * np.where(has_stayed, stay_seconds, skip_seconds)

    mean_complete_ratio = 1.02 + replay_probability * _MEAN_REPLAY_RATIO
    mean_stay_ratio = finish_probability * mean_complete_ratio + (1 - finish_probability) * mean_partial_ratio
    mean_stay_seconds = duration * mean_stay_ratio
    mean_started_seconds = stay_probability * mean_stay_seconds + (1 - stay_probability) * mean_skip_seconds
    return watch_time, start_probability * mean_started_seconds


def _simulate_sequences(population: _Population, length: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns the sequences `watched` and `finished` of each user, as comma-separated item ids."""
    user_count, item_count = len(population.user_bias), len(population.appeal)
    watched = rng.choice(item_count, (user_count, length), p=population.item_probability)
    affinity = np.take_along_axis(population.category_affinity, population.category[watched], axis=1)
    interest = population.user_bias[:, None] + population.appeal[watched] + affinity
    has_stayed = _sample_bernoulli(_compute_sigmoid(0.3 + interest), rng)
    finished = [item_ids[mask] for item_ids, mask in zip(watched, has_stayed, strict=True)]
    return {"watched": _format_sequences(list(watched)), "finished": _format_sequences(finished)}


def _format_sequences(sequences: list[np.ndarray]) -> np.ndarray:
    return np.array([",".join(map(str, item_ids)) for item_ids in sequences], object)


def _simulate_sessions(row_count: int, days: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns the plays' sorted times in milliseconds, and the index of each one's session."""
    session_count = -(-row_count // _PLAYS_PER_SESSION)
    session = rng.integers(session_count, size=row_count)
    start_times = rng.integers(days * _DAY_MS - _SESSION_MS, size=row_count)
    time = start_times[session] + rng.integers(_SESSION_MS, size=row_count)
    order = np.argsort(time)
    return time[order], session[order]


def _simulate_feed_items(
    day: np.ndarray, days: int, lifetime: int, appeal: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns a video for each play, given its `day`. Videos are released in id order, some before the log starts."""
    release_day = np.floor(np.linspace(1 - lifetime, days, len(appeal), endpoint=False))
    promotion = _PROMOTED_EXPOSURE_RATIO * _compute_sigmoid(6 * (appeal + rng.normal(0, 0.3, len(appeal)) - 0.2))
    items = np.zeros(len(day), np.int64)
    for today in np.unique(day):
        age = today - release_day
        exposure = np.select([age == 0, (age > 0) & (age < lifetime)], [1.0, promotion])
        if not exposure.any():
            raise InputError(
                f"{len(appeal)} items are too few for {days} days with lifetime={lifetime}: some day has no video to "
                "show. Raise items or lifetime."
            )
        items[day == today] = rng.choice(len(appeal), (day == today).sum(), p=_normalize_weights(exposure))
    return items


def _sample_bernoulli(probability: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.random(probability.shape) < probability


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def _compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
