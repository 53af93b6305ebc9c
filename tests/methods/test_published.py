"""`as_published=True` gives the labels, losses and decodes of the published formulas."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from scipy.special import expit, logit, softmax

import tfwatchtime as wt
from tests.support import FIXTURES, simulate_plays
from tfwatchtime import methods

VALUES = json.loads((FIXTURES / "published_values.json").read_text())
TABLE = wt.Table(VALUES["duration_edges"], VALUES["watch_edges"], max_ratio=VALUES["max_ratio"])
NAMES = {name: name for name in VALUES["cases"][0]["label"]} | {"DistillEMD": "DistillSoftmax"}


def get_case_column(key):
    return tf.constant([case[key] for case in VALUES["cases"]], tf.float32)


@pytest.mark.parametrize("name", NAMES)
def test_labels_match_the_published_values(name):
    labels = wt.layers.Labels(getattr(wt.methods, name)(as_published=True), TABLE)
    expected = [case["label"][NAMES[name]] for case in VALUES["cases"]]
    np.testing.assert_allclose(
        labels((get_case_column("duration"), get_case_column("watch_time"))), expected, atol=2e-6
    )


@pytest.mark.parametrize("name", NAMES)
def test_seconds_match_the_published_values(name):
    method = getattr(wt.methods, name)(as_published=True)
    outputs = wt.layers.Decode(method, TABLE)(
        (get_case_column("duration"), get_case_column("logits")[:, : method.width(8)])
    )
    expected = [case["seconds"][NAMES[name]] for case in VALUES["cases"]]
    np.testing.assert_allclose(outputs["seconds"], expected, rtol=1e-5)


def test_a_cap_on_the_last_edge_does_not_divide_by_zero():
    labels = wt.layers.Labels(wt.methods.DurationQuantile(as_published=True), wt.Table([0], [[0, 5, 30]], max_ratio=3))
    assert float(labels((tf.constant([10.0]), tf.constant([60.0])))[0, 0]) == pytest.approx(2 / 3)


EDGES_ONLY_TABLE = wt.Table([0, 50], [[0, 2, 5, 20], [0, 10, 40, 100]])
Z = np.array([0.3, -1.0, 1.2, 0.4, 0.9, -0.6, 0.1, 2.0])


def compute_softplus(x):
    return np.logaddexp(0, x)


def compute_loss_and_seconds(method, logits, duration, t, table=EDGES_ONLY_TABLE):
    """Returns a head's loss and seconds, for rows that all have these logits."""
    head, duration = wt.layers.Head(method, table), tf.constant(duration, tf.float32)
    hidden = tf.zeros([len(t), 1])
    head((duration, hidden))
    zeros = tf.zeros([1, len(logits)])
    offset = head.method.start(head.rows(duration[:1, None]), zeros)
    slope = head.method.start(head.rows(duration[:1, None]), zeros + 1) - offset
    head.bias.assign(((np.float32(logits) - offset) / slope)[0])
    output = head((duration, hidden))
    return float(head.loss()(np.float32(t), output)), float(head.decode(output)["seconds"][0])


def build_approx(*values):
    return pytest.approx(values, rel=2e-4)


def test_cread_caps_its_label_and_not_its_decode():
    p = expit([3, 3, 3, 3])
    seconds = p[1:] @ [2, 3, 15]
    expected = -np.log(p[:3]).sum() - np.log(1 - p[3]) + 0.01 * (seconds - 15 - 0.5)
    assert seconds > 15
    assert compute_loss_and_seconds(methods.CREAD(as_published=True), [3] * 4, [5], [60]) == build_approx(
        expected, seconds
    )


def test_ziln_has_a_softplus_sigma():
    p, distribution = expit(1.5), stats.lognorm(compute_softplus(1.1), scale=np.exp(2))
    expected = (-np.log(p) - distribution.logpdf(7) - np.log(1 - p)) / 2
    assert compute_loss_and_seconds(methods.ZILN(as_published=True), [1.5, 2, 1.1], [30, 30], [7, 0]) == build_approx(
        expected, p * distribution.mean()
    )


def test_cwm_clamps_its_label_and_averages_each_group():
    def compute_interest(t):
        return logit(np.clip(np.exp(-40 / (np.array(t) + 1)), 1e-6, 1 - 1e-6))

    stopped, completed = (
        np.mean((-2 - compute_interest([0, 7, 12])) ** 2 / 8),
        -np.log(expit((-2 - compute_interest(30)) / 2)),
    )
    method, seconds = methods.CWM(as_published=True), 40 / compute_softplus(2) - 1
    assert compute_loss_and_seconds(method, [-2], [30] * 4, [0, 7, 12, 30]) == build_approx(
        stopped + completed, seconds
    )
    assert compute_loss_and_seconds(method, [-2], [30] * 3, [0, 7, 12]) == build_approx(stopped, seconds)


def test_hegm_has_an_error_term_and_one_unit():
    rate, means, sigmas = 2 * compute_softplus(Z[0] / 2), compute_softplus(Z[1:3]), compute_softplus(Z[3:5])
    w = np.append(expit(Z[5]), expit(-Z[5]) * softmax(Z[6:]))
    mean, y = w @ [1 / rate, *means], np.array([7, 90, 200]) / 200
    density = w @ [stats.expon.pdf(y, scale=1 / rate), *stats.norm.pdf(y, means[:, None], sigmas[:, None])]
    method = methods.HEGM(components=2, as_published=True, published_unit=200)
    assert compute_loss_and_seconds(method, Z, [30, 120, 120], [7, 90, 700]) == build_approx(
        np.mean(abs(mean - y) - np.log(density)), 200 * mean
    )


def test_hegms_default_unit_is_the_99th_percentile_of_all_plays():
    labels = wt.layers.Labels(methods.HEGM(as_published=True), wt.Table.fit(*simulate_plays()))
    units = 5 / labels((tf.constant([8.0, 200.0]), tf.constant([5.0, 5.0]))).numpy()
    assert units[0] == units[1] == pytest.approx(np.quantile(simulate_plays()[1], 0.99), rel=0.03)


def test_cqe_has_relu_steps_in_seconds():
    q, levels = np.array([3, 3, 15, 19]), np.arange(1, 5) / 5
    pinball = np.where(q < 7, levels * (7 - q), (1 - levels) * (q - 7)).sum()
    method = methods.CQE(quantiles=4, as_published=True)
    assert compute_loss_and_seconds(method, [3, -10, 12, 4], [30], [7]) == build_approx(pinball, (40 + 11) / 5)


@pytest.mark.parametrize("spread_weight", [None, 0])
def test_tpm_divides_its_tree_loss_and_keeps_its_error_in_seconds(spread_weight):
    root, left, right = expit(Z[:3])
    p = np.array([(1 - root) * (1 - left), (1 - root) * left, root * (1 - right), root * right])
    midpoints = np.array([1, 3.5, 12.5, 20])
    mean = p @ midpoints
    spread = np.sqrt(p @ (midpoints - mean) ** 2) if spread_weight is None else 0
    method = methods.TPM(as_published=True, spread_weight=spread_weight)
    assert compute_loss_and_seconds(method, Z[:3], [30], [5]) == build_approx(
        -np.log(p[2]) / 3 + 0.2 * (mean - 5) ** 2 + spread, mean
    )


def test_the_simple_losses_are_not_rescaled():
    assert compute_loss_and_seconds(methods.Regression(as_published=True), [-4], [30], [7]) == build_approx(121, -4)
    expected = 7 * compute_softplus(-1) + compute_softplus(1)
    assert compute_loss_and_seconds(methods.WeightedLogloss(as_published=True), [1], [30], [7]) == build_approx(
        expected, np.e
    )
    cdf = softmax(Z[:4]).cumsum()
    expected = -np.log([1 - cdf[0], 1 - cdf[1], cdf[2]]).sum()
    assert compute_loss_and_seconds(methods.EMD(as_published=True), Z[:4], [30], [7]) == build_approx(
        expected, softmax(Z[:4]) @ [0, 2, 5, 20]
    )


def test_a_method_whose_source_could_not_be_read_is_rejected():
    with pytest.raises(wt.InputError, match="no as_published form"):
        methods.EGMN(as_published=True)
