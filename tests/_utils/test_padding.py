"""Masks and weights outside the graph: padding is never counted, and a weight equals repeating a row."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import assert_same, build_random_head, simulate_plays

RNG = np.random.default_rng(3)
MASK = np.arange(10) < RNG.integers(2, 11, size=(400, 1))
DURATION, WATCH = (np.where(MASK, column[:4000].reshape(400, 10), 0) for column in simulate_plays())
SCORE = np.where(MASK, np.round(WATCH * RNG.lognormal(size=MASK.shape)), 0)
USER = np.arange(400) % 90 * (np.arange(400) > 40)  # User 0 has many rows.
REPEAT_COUNTS = RNG.integers(4, size=MASK.shape) * MASK


def repeat_rows(values):
    return np.repeat(np.broadcast_to(values, MASK.shape), REPEAT_COUNTS.reshape(-1))


def read_calibration(head):
    return {name: getattr(head.calibration, name).numpy() for name in ("knots", "seconds", "factors")}


def call_head(head, duration, **options):
    return head((tf.constant(duration), tf.sin(duration[..., None] * np.float32([1, 2, 3]))), **options)


@pytest.mark.parametrize(
    "call_without_mask",
    [
        lambda: wt.evaluate(SCORE, WATCH),
        lambda: wt.evaluate(SCORE[:, ::-1], WATCH[:, ::-1], sample_weight=np.ones(400)),
        lambda: wt.metrics.xauc(WATCH, SCORE),
        lambda: wt.metrics.xauc(np.append(np.nan, WATCH.flat[1:]).reshape(WATCH.shape), SCORE),
        lambda: wt.evaluation.paired_intervals({"a": SCORE}, WATCH),
        lambda: wt.Table.fit(DURATION, WATCH[..., None]),
        lambda: wt.Table.fit(tf.data.Dataset.from_tensor_slices((DURATION, WATCH)).batch(50)),
        lambda: wt.layers.Head().adapt(DURATION, WATCH),
        lambda: wt.layers.Calibration().adapt(DURATION, SCORE, WATCH),
        lambda: (head := build_random_head()).calibrate(call_head(head, DURATION), WATCH),
    ],
)
def test_lists_that_may_be_padded_need_a_mask(call_without_mask):
    with pytest.raises(wt.InputError, match="mask=True"):
        call_without_mask()


def test_evaluate_drops_padding_that_is_masked_or_negative():
    users = np.broadcast_to(USER[:, None], MASK.shape)
    expected = wt.evaluate(SCORE[MASK], WATCH[MASK], duration=DURATION[MASK], user=users[MASK])
    for watch_time, mask in ((WATCH, MASK), (np.where(MASK, WATCH, -1), None)):
        pd.testing.assert_frame_equal(wt.evaluate(SCORE, watch_time, duration=DURATION, user=USER, mask=mask), expected)
    assert wt.evaluate(SCORE, WATCH, mask=True).rows[0] == 4000


def test_a_weight_in_evaluate_equals_repeating_the_row():
    actual = wt.evaluate(SCORE, WATCH, duration=DURATION, user=USER, sample_weight=REPEAT_COUNTS, buckets=3)
    expected = wt.evaluate(
        repeat_rows(SCORE),
        repeat_rows(WATCH),
        duration=repeat_rows(DURATION),
        user=repeat_rows(USER[:, None]),
        buckets=3,
    )
    assert {"xgauc", "wtg@3"} < set(actual.metric)
    pd.testing.assert_frame_equal(actual.drop(columns="rows"), expected.drop(columns="rows"))


def test_table_fit_drops_masked_rows_and_repeats_weighted_ones():
    expected = wt.Table.fit(DURATION[MASK], WATCH[MASK])
    assert wt.Table.fit(DURATION, np.where(MASK, WATCH, np.nan), mask=MASK) == expected
    assert wt.Table.fit(tf.data.Dataset.from_tensor_slices((DURATION, WATCH, MASK)).batch(50)) == expected
    head = wt.layers.Head()
    head.adapt(DURATION, WATCH, sample_weight=REPEAT_COUNTS)
    assert head.table == wt.Table.fit(repeat_rows(DURATION), repeat_rows(WATCH))
    assert expected.learn(DURATION, WATCH, sample_weight=REPEAT_COUNTS) == expected.learn(
        repeat_rows(DURATION), repeat_rows(WATCH)
    )


def test_fractional_weights_give_the_unweighted_table():
    actual, expected = (
        wt.Table.fit(*simulate_plays(), sample_weight=np.full(5000, 2.0**-13)),
        wt.Table.fit(*simulate_plays()),
    )
    assert actual == expected


@pytest.mark.parametrize("method", ["emd", "cwm"])
def test_calibration_applies_a_mask_a_keras_mask_or_weights(method):
    head = build_random_head(method)

    def fit_calibration(*arguments, **options):
        head.calibrate(*arguments, **options)
        return read_calibration(head)

    expected = fit_calibration(call_head(head, DURATION[MASK]), WATCH[MASK])
    assert_same(fit_calibration(call_head(head, DURATION), WATCH, mask=MASK), expected)
    assert_same(fit_calibration(call_head(head, DURATION, mask=[None, tf.constant(MASK)]), WATCH), expected)
    expected = fit_calibration(call_head(head, repeat_rows(DURATION)), repeat_rows(WATCH))
    assert_same(fit_calibration([(call_head(head, DURATION), WATCH, REPEAT_COUNTS)]), expected)


@pytest.mark.parametrize(
    ("options", "message"), [({"mask": MASK.T}, "mask has shape"), ({"sample_weight": -REPEAT_COUNTS}, "negative")]
)
def test_an_invalid_mask_or_weight_is_rejected(options, message):
    with pytest.raises(wt.InputError, match=message):
        wt.evaluate(SCORE, WATCH, **options)
