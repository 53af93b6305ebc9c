"""Features that leak a label."""

import numpy as np
import pytest

import tfwatchtime as wt
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(20_000, users=100, items=60, days=5, likes=True)
OLD, NEW = PLAYS[:12_000], PLAYS[12_000:16_000].reset_index(drop=True)


def test_leaking_feature_is_rejected_unless_it_is_in_known_before():
    rows = NEW.assign(finished=(NEW.watch_time > NEW.duration / 3).astype(int))
    rows["long"] = np.where(rows.finished, rows.video_id.astype(str), "")
    for keywords, name in [({"features": ["finished", "category"]}, "finished"), ({"sequences": "long"}, "long")]:
        log = read_log(rows, unit="s", **keywords)
        with pytest.raises(wt.InputError, match=f"^'{name}' alone explains .* known_before="):
            Ranker().fit(log)
    assert Ranker(epochs=1, layers=(1,)).fit(log, known_before=["long"]).losses


def test_leak_check_covers_side_tables_targets_and_warm_starts():
    rows = NEW.assign(video_id=NEW.index, like_count=NEW.is_like * 3)
    videos = rows.assign(ratio=rows.watch_time / rows.duration.clip(1))[["video_id", "ratio"]]
    for keywords, message in [
        ({"join": [videos]}, "'ratio' alone"),
        ({"features": "like_count", "targets": "is_like"}, "of the variance in 'is_like'"),
    ]:
        with pytest.raises(wt.InputError, match=message):
            Ranker().fit(read_log(rows, unit="s", **keywords))
    earlier = Ranker(epochs=1, layers=(1,)).fit(read_log(OLD[:900].assign(x=0), unit="s", features="x"))
    with pytest.raises(wt.InputError, match="'x' alone"):
        Ranker().fit(read_log(NEW.eval("x = watch_time"), like=earlier), start_from=earlier)
