"""Both of the gate's errors: python benchmarks/gate.py [sound|broken|kuairand]...

`sound` runs a team's schedule on 60 simulated days, `broken` corrupts the same feed and finds the smallest of
each kind that is caught, and `kuairand` updates on that log's days and on each hour of its test days.
"""

import dataclasses
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table
from living_feed import HOUR_MS, load_kuairand

import tfwatchtime as wt

SEED = int(os.environ.get("SEED", 0))
DAYS, FIRST_DAYS, WINDOW = 60, 7, 21
DAY_MS = 24 * HOUR_MS
USERS, VIDEOS = 3000, 9000
ROLES = {"unit": "s", "features": ["surface", "hour", "weekday", "bandwidth"], "targets": ["is_like"]}
BLEND = {"seconds": 1, "p_is_like": 30}


def simulate_feed():
    """Returns the plays, with a column `day`, and the videos' side table.

    The audience doubles. Weekends bring a third more plays, which last 12% longer. A video lives for six days. Tastes
    drift, and watch time sinks by a fifth over the whole time.
    """
    rng = np.random.default_rng(SEED)
    plays = wt.data.simulate(
        DAYS * 20_000, users=USERS, items=VIDEOS, days=DAYS, lifetime=6, drift=0.01, likes=True, seed=SEED
    )
    time = pd.to_datetime(plays.time_ms, unit="ms").dt
    plays["day"] = (plays.time_ms - plays.time_ms.min() // DAY_MS * DAY_MS) // DAY_MS
    plays["hour"], plays["weekday"] = time.hour, time.day_of_week
    plays["surface"] = rng.choice(["home", "search", "profile"], len(plays), p=[0.6, 0.25, 0.15])
    plays["bandwidth"] = rng.normal(20, 4, len(plays)).round(1)
    is_weekend = plays.weekday >= 5
    plays["watch_time"] *= np.where(is_weekend, 1.12, 1) * (1 - 0.2 * plays.day / DAYS) * (plays.bandwidth / 20) ** 0.2
    has_joined = plays.user_id < USERS * (1 + plays.day / DAYS) / 2
    plays = plays[has_joined & (is_weekend | (rng.random(len(plays)) < 0.75))].reset_index(drop=True)
    videos = plays.groupby("video_id", as_index=False).category.first()
    videos["megabytes"] = rng.lognormal(2, 0.8, len(videos)).round(2)
    return plays.drop(columns="category"), videos


def train_ranker(rows, videos, output_directory, blend=BLEND, **settings):
    log = wt.data.read_log(rows, join=[videos[videos.video_id.isin(rows.video_id)]], **ROLES)
    return wt.models.Ranker(**settings).fit(log).export(output_directory, blend=blend)


def update_ranker(model, rows, side_tables, output_directory, blend=None):
    ranker = wt.models.Ranker.load(model)
    return ranker.update(wt.data.read_log(rows, like=ranker, join=side_tables, valid=False)).export(
        output_directory, blend=blend
    )


def get_rejection_reason(publish, *arguments, **keywords):
    """Returns the error message of a call that did not publish, or "" if it published."""
    try:
        publish(*arguments, **keywords)
    except (wt.models.GateError, wt.InputError) as error:
        return str(error)
    return ""


def count_rejections(name, reasons):
    for reason in filter(None, reasons):
        print("Rejected:", reason, file=sys.stderr)
    return {name: {"Tried": len(reasons), "Rejected": sum(map(bool, reasons))}}


def publish_staged_retrain(earlier, today, videos, output_directory, seed):
    """Retrains in a staging directory, and publishes the result with the day that arrived meanwhile."""
    with tempfile.TemporaryDirectory() as staging:
        train_ranker(earlier, videos, staging, seed=seed)
        return update_ranker(staging, today, [videos[videos.video_id.isin(today.video_id)]], output_directory)


def run_valid_schedule(directory):
    """Updates every day, and retrains every week on the last three weeks, alternately through staging."""
    plays, videos = simulate_feed()
    train_ranker(plays[plays.day < FIRST_DAYS], videos, directory)
    updates, retrains = [], []
    for day in range(FIRST_DAYS, DAYS):
        today, window = plays[plays.day == day], plays[plays.day.between(day - WINDOW + 1, day)]
        side_tables = [videos[videos.video_id.isin(today.video_id)]]
        updates.append(get_rejection_reason(update_ranker, directory, today, side_tables, directory))
        if day % 14 == FIRST_DAYS - 1:
            retrains.append(get_rejection_reason(train_ranker, window, videos, directory, seed=day))
        elif day % 7 == FIRST_DAYS - 1:
            retrains.append(
                get_rejection_reason(publish_staged_retrain, window[window.day < day], today, videos, directory, day)
            )
    return count_rejections("Simulated days", updates) | count_rejections("Weekly retrains", retrains)


@dataclasses.dataclass
class Corruption:
    """`publish(size, output_directory)` applies one of the increasing `sizes`. The error must contain `cause`."""

    name: str
    cause: str
    sizes: Sequence[float]
    publish: Callable[[float, Path], Path]
    size_format: str = "{:.0%} of the rows"


def list_corruptions(model, window, today, videos):
    rng = np.random.default_rng(SEED)
    fractions = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 0.9, 1]
    factors = [1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 2, 3, 5, 10, 100]
    todays_videos = videos[videos.video_id.isin(today.video_id)]

    def build_day_corruption(name, cause, sizes, corrupt_rows, *size_format):
        return Corruption(
            name,
            cause,
            sizes,
            lambda size, output_directory: update_ranker(model, corrupt_rows(size), [todays_videos], output_directory),
            *size_format,
        )

    def replace_values(name, column, value):
        def corrupt_rows(fraction):
            return today.assign(**{column: today[column].mask(rng.random(len(today)) < fraction, value)})

        return build_day_corruption(name, column, fractions, corrupt_rows)

    def scale_values(name, column, power):
        size_format = "a factor of {:g}"
        return build_day_corruption(
            name, column, factors, lambda size: today.assign(**{column: today[column] * size**power}), size_format
        )

    def build_retrain_corruption(name, cause, sizes, keywords, size_format):
        def publish_retrain(size, output_directory):
            shutil.copytree(wt.models.inspect(model)["path"], output_directory / "1")
            return train_ranker(
                **{"rows": window, "videos": videos, "output_directory": output_directory, **keywords(size)}
            )

        return Corruption(name, cause, sizes, publish_retrain, size_format)

    def shift_bandwidth(deviations):
        return today.assign(bandwidth=today.bandwidth + 4 * deviations)

    def advance_clock(days):
        return today.assign(time_ms=today.time_ms + days * DAY_MS)

    def publish_rescaled_side_table(factor, output_directory):
        return update_ranker(
            model, today, [todays_videos.assign(megabytes=todays_videos.megabytes * factor)], output_directory
        )

    def build_blend_update(term, sign):
        return lambda weight, output_directory: update_ranker(
            model, today, [todays_videos], output_directory, {**BLEND, term: sign * weight}
        )

    def shrink_watch_times(factor):
        return {"rows": window.assign(watch_time=window.watch_time / factor)}

    def scale_bandwidth(factor):
        return {"rows": window.assign(bandwidth=window.bandwidth * factor)}

    return [
        replace_values("Watch times logged as 0", "watch_time", 0),
        scale_values("Watch times too short", "watch_time", -1),
        scale_values("Watch times too long", "watch_time", 1),
        replace_values("Watch times of other rows", "watch_time", rng.permutation(today.watch_time)),
        replace_values("Video ids logged as 0", "video_id", 0),
        replace_values("User ids left empty", "user_id", None),
        replace_values("User ids in a new format", "user_id", today.user_id + 10**6),
        replace_values("Durations lost", "duration", 0),
        replace_values("A category stuck at one value", "surface", "home"),
        replace_values("A category's values renamed", "surface", today.surface.str.upper()),
        replace_values("Likes lost", "is_like", 0),
        build_day_corruption(
            "A number shifted", "bandwidth", [0.5, 1, 2, 2.5, 3, 5, 10], shift_bandwidth, "{:g} standard deviations"
        ),
        build_day_corruption(
            "A clock that runs ahead", "time_ms", [1, 3, 5, 7, 8, 10, 20, 40], advance_clock, "{:g} days"
        ),
        Corruption(
            "A side table in another unit", "megabytes", factors, publish_rescaled_side_table, "a factor of {:g}"
        ),
        Corruption(
            "A blend with watch time reversed",
            "score",
            [0.01, 0.1, 1],
            build_blend_update("seconds", -1),
            "a weight of -{:g}",
        ),
        Corruption(
            "A blend with likes reversed",
            "score",
            [1, 10, 30, 100],
            build_blend_update("p_is_like", -1),
            "a weight of -{:g}",
        ),
        build_retrain_corruption(
            "A retrain with a cap", "total", [2, 1, 0.7, 0.5, 0.1], lambda x: {"max_ratio": x}, "{:g} durations"
        ),
        build_retrain_corruption(
            "A retrain that hardly learns",
            "XAUC",
            [1e-3, 1e-4, 1e-5, 1e-6],
            lambda rate: {"learning_rate": rate, "epochs": 1},
            "one epoch at the rate {:g}",
        ),
        build_retrain_corruption(
            "A retrain on watch times too short", "watch_time", factors, shrink_watch_times, "a factor of {:g}"
        ),
        build_retrain_corruption(
            "A retrain on a number in another unit", "bandwidth", factors, scale_bandwidth, "a factor of {:g}"
        ),
        build_retrain_corruption(
            "A retrain that lacks the last days",
            "seen plays up to",
            [1, 3],
            lambda days: {"rows": window[window.day <= window.day.max() - days]},
            "{:g} day",
        ),
    ]


def run_corruptions(directory):
    """Finds each corruption's smallest rejected size by bisection, after a week of training and one of updates."""
    plays, videos = simulate_feed()
    model, last = directory / "model", 2 * FIRST_DAYS
    train_ranker(plays[plays.day < FIRST_DAYS], videos, model)
    for day in range(FIRST_DAYS, last):
        today = plays[plays.day == day]
        update_ranker(model, today, [videos[videos.video_id.isin(today.video_id)]], model)
    results = {}
    for corruption in list_corruptions(model, plays[plays.day < last], plays[plays.day == last], videos):
        largest = try_corruption(corruption, corruption.sizes[-1])
        low, high = 0, len(corruption.sizes) - 1
        while largest and low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if try_corruption(corruption, corruption.sizes[middle]) else (middle + 1, high)
        smallest = corruption.size_format.format(corruption.sizes[high]) if largest else "none"
        results[corruption.name] = {
            "Smallest caught": smallest,
            "Cause named": "yes" if corruption.cause in largest else "no",
        }
    return results


def try_corruption(corruption, size):
    with tempfile.TemporaryDirectory() as output_directory:
        reason = get_rejection_reason(corruption.publish, size, Path(output_directory))
    print(f"{corruption.name}, {size:g}: {reason or 'published'}", file=sys.stderr)
    return reason


def run_kuairand_schedule(directory):
    """Trains on five days. The last three days are added day by day in one directory, and hour by hour in another."""
    *splits, users, videos = load_kuairand()
    days = [day for _, day in pd.concat(splits).groupby("date")]
    daily, hourly, side_tables = directory / "daily", directory / "hourly", [users, videos]

    def retrain_ranker(rows, output_directory):
        return (
            wt.models.Ranker()
            .fit(wt.data.read_log(rows, join=side_tables, targets=["is_like"]))
            .export(output_directory)
        )

    retrain_ranker(days[:5], daily)
    by_day = [get_rejection_reason(update_ranker, daily, day, side_tables, daily) for day in days[5:]]
    shutil.copytree(daily / str(len(days) - 7), hourly / "1")
    hours = [rows for _, rows in splits[2].groupby(splits[2].time_ms // HOUR_MS)]
    by_hour = [get_rejection_reason(update_ranker, hourly, rows, side_tables, hourly) for rows in hours]
    retrains = [get_rejection_reason(retrain_ranker, days, output_directory) for output_directory in (daily, hourly)]
    return (
        count_rejections("KuaiRand's days", by_day)
        | count_rejections("Its test hours", by_hour)
        | count_rejections("Its retrains", retrains)
    )


if __name__ == "__main__":
    runs = {"sound": run_valid_schedule, "broken": run_corruptions, "kuairand": run_kuairand_schedule}
    for run in sys.argv[1:] or runs:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print_table(pd.DataFrame(runs[run](Path(temporary_directory))).T)
