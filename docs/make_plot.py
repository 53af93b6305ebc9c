"""Draws the tutorial's plot from the simulator: `python docs/make_plot.py`."""

from pathlib import Path

import tfwatchtime as wt

plays = wt.data.simulate(90_000)
train, test = plays[:60_000], plays[60_000:]
outputs = wt.models.Ranker().fit(wt.data.read_log(train, unit="s")).predict(test).drop(columns="median_seconds")
plot = wt.plots.trade_off(wt.evaluation.top_picks(outputs, test.watch_time, user=test.user_id, duration=test.duration))
plot.set_size_inches(6.5, 2.6)
plot.savefig(Path(__file__).with_name("trade_off.png"), dpi=90, metadata={"Software": None})
