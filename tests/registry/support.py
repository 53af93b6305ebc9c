"""A week of simulated plays, and two exported versions of a Ranker that the tests share."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tfwatchtime as wt
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker

DAY_MS = 86_400_000
BLEND = {"seconds": 1, "p_is_like": 30}
_rng = np.random.default_rng(0)
PLAYS = wt.data.simulate(28_000, users=100, items=60, days=7, likes=True)
PLAYS["hour"] = pd.to_datetime(PLAYS.time_ms, unit="ms").dt.hour
PLAYS["speed"] = _rng.normal(20, 4, len(PLAYS))
PLAYS["surface"] = _rng.choice(["home", "search", "profile"], len(PLAYS))
VIDEOS = pd.DataFrame({"video_id": range(60), "megabytes": _rng.lognormal(2, 0.8, 60)})
DAYS = [day.reset_index(drop=True) for _, day in PLAYS.groupby(PLAYS.time_ms // DAY_MS)]


def train_ranker(rows, join=(VIDEOS,), **settings):
    log = read_log(rows, unit="s", features=["hour", "speed", "surface"], targets="is_like", join=list(join))
    return Ranker(**{"epochs": 4, "layers": (32,), **settings}).fit(log)


def update_ranker(ranker, rows, *side_tables):
    return ranker.update(read_log(rows, like=ranker, join=list(side_tables), valid=False))


@functools.cache
def _export_shared_versions():
    directory = tempfile.TemporaryDirectory()
    train_ranker(DAYS[:3]).export(directory.name, blend=BLEND, completion=True)
    update_ranker(Ranker.load(directory.name), DAYS[3]).export(directory.name)
    return directory


def get_version_path(number):
    """Returns a shared version: 1 was trained on three days, and 2 is its update with the fourth day."""
    return Path(_export_shared_versions().name, str(number))


def copy_versions(model_directory, *numbers):
    """Copies shared versions to `model_directory`, and returns that directory."""
    for number in numbers:
        shutil.copytree(get_version_path(number), model_directory / str(number))
    return model_directory
