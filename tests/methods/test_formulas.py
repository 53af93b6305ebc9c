"""Each method's loss and decode, against arithmetic and SciPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from scipy.special import expit, logit, softmax

import tfwatchtime as wt
from tfwatchtime import methods
from tfwatchtime.methods import normal

MEANS, MEAN = np.array([0, 2.5, 12.5, 41]), 14.0
TABLE = wt.Table([0], [[0, 0, 5, 20]], [MEANS], [[1e9] * 4])
Z = np.array([0.3, -1.0, 1.2, 0.4])
P = softmax(Z)


def compute_softplus(x):
    return np.logaddexp(0, x)


def compute_logloss(y, p):
    return -np.sum(y * np.log(p) + (1 - np.array(y)) * np.log(1 - p))


def compute_loss(method, logits, t, duration=30.0):
    rows = wt.layers.Decode(method, TABLE).rows(tf.constant([[duration]]))
    return float(method.head_loss(rows, tf.constant([[t]]), tf.constant([logits], tf.float32))[0])


def decode_logits(method, logits, duration=30.0, **extra_outputs):
    outputs = wt.layers.Decode(method, TABLE, **extra_outputs)(
        (tf.constant([duration]), tf.constant([logits], tf.float32))
    )
    return {name: float(value[0]) for name, value in outputs.items()}


def build_approx(value):
    return pytest.approx(value, rel=2e-4)


def test_regression_matches_its_formula():
    assert compute_loss(methods.Regression(), [4.0], 7.0) == 9
    assert decode_logits("regression", [-2.0]) == {"seconds": 0}


def test_weighted_logloss_matches_its_formula():
    expected = -7 * np.log(expit(0.3)) - np.log(1 - expit(0.3))
    assert compute_loss(methods.WeightedLogloss(), [0.3], 7.0) == build_approx(expected)
    assert compute_loss(methods.WeightedLogloss(normalize=True), [0.3], 7.0) == build_approx(expected / 8)
    assert decode_logits(methods.WeightedLogloss(normalize=True), [0.3]) == {
        "typical_seconds": build_approx(np.exp(0.3))
    }


def test_duration_quantile_matches_its_formula():
    u = (2 + 3 / 15) / 4
    p = expit(0.3)
    assert compute_loss(methods.DurationQuantile(), [0.3], 8.0) == build_approx(compute_logloss(u, p))
    assert compute_loss(methods.DurationQuantile(objective="squared"), [0.0], 8.0) == build_approx((u - 0.5) ** 2)
    assert compute_loss(methods.DurationQuantile(objective="weighted"), [0.3], 8.0) == build_approx(
        -u * np.log(p) - np.log(1 - p)
    )
    assert decode_logits("duration-quantile", [logit(u)]) == {
        "typical_seconds": build_approx(8),
        "duration_percentile": build_approx(u),
    }


def test_cread_has_all_three_terms():
    p = expit(Z)
    seconds, rises = p[1:] @ np.diff(MEANS), np.maximum(np.diff(p), 0).sum()
    classification = compute_logloss([1, 1, 1, 0], p) + 0.1 * rises
    assert decode_logits("cread", Z)["seconds"] == build_approx(seconds)
    assert compute_loss(methods.CREAD(restoration_weight=2), Z, 7.0) == build_approx(
        classification + 2 * ((seconds - 7) / MEAN) ** 2
    )
    assert compute_loss(methods.CREAD(huber_delta=1), Z, 7.0) == build_approx(
        classification + 0.01 * (seconds - 7 - 0.5)
    )


def test_emd_matches_its_formula():
    cdf = P.cumsum()[:-1]
    assert compute_loss(methods.EMD(), Z, 7.0) == build_approx(compute_logloss([0, 0, 1], cdf))
    assert compute_loss(methods.EMD(squared=True), Z, 7.0) == build_approx(((cdf - [0, 0, 1]) ** 2).sum())


def test_softmax_outputs_match_their_formulas():
    median = 5 + 15 * (0.5 - P[:2].sum()) / P[2]
    rank = P @ [1 / 8, 3 / 8, 5 / 8, 7 / 8]
    assert decode_logits("emd", Z, duration=8.0, quantiles=[0.1], beyond=[0, 41], completion=True) == {
        "seconds": build_approx(P @ MEANS),
        "median_seconds": build_approx(median),
        "percentile": build_approx(rank),
        "duration_percentile": build_approx(rank),
        "p10_seconds": 0,
        "beyond_0s": build_approx(1 - P[0]),
        "beyond_41s": build_approx(P[3] / np.e),
        "completion": build_approx(P[3] + P[2] * 12 / 15),
    }


@pytest.mark.parametrize(("kernel", "distribution"), [("laplace", stats.laplace), ("gaussian", stats.norm)])
def test_a_soft_label_is_its_kernel_integrated_over_bins(kernel, distribution):
    even = wt.Table([0], [np.arange(21)], [np.arange(21) + 0.5], [np.ones(21)])
    label = wt.layers.Labels(methods.DistillSoftmax(kernel=kernel), even)((tf.constant([30.0]), tf.constant([10.5])))
    np.testing.assert_allclose(label[0], np.diff(distribution.cdf(np.arange(22) - 10.5)), atol=1e-4)


def test_distill_losses_match_their_formulas():
    y = wt.layers.Labels("distill-softmax", TABLE)((tf.constant([30.0]), tf.constant([7.0])))[0].numpy()
    assert compute_loss(methods.DistillSoftmax(), Z, 7.0) == build_approx(-y @ np.log(P))
    assert compute_loss(methods.DistillEMD(), Z, 7.0) == build_approx(
        -y @ np.log(P) + compute_logloss(y.cumsum()[:-1], P.cumsum()[:-1])
    )


def test_tpm_matches_its_formula():
    root, left, right = expit(Z[:3])
    p = np.array([(1 - root) * (1 - left), (1 - root) * left, root * (1 - right), root * right])
    mean = p @ MEANS
    spread = np.sqrt(p @ (MEANS - mean) ** 2) / MEAN
    assert decode_logits("tpm", Z[:3])["seconds"] == build_approx(mean)
    assert compute_loss(methods.TPM(spread_weight=1), Z[:3], 7.0) == build_approx(
        -np.log(p[2]) + spread + 0.2 * ((mean - 7) / MEAN) ** 2
    )


def test_cqe_matches_its_formula():
    q, levels, method = compute_softplus(Z).cumsum(), np.arange(1, 5) / 5, methods.CQE(quantiles=4)
    error = 21 / MEAN - q
    assert compute_loss(method, Z, 21.0) == build_approx(
        np.where(error > 0, levels * error, (levels - 1) * error).sum()
    )
    outputs = decode_logits(method, Z)
    assert outputs["typical_seconds"] == build_approx(MEAN * (q.sum() + (q[0] + q[-1]) / 2) / 5)
    assert outputs["median_seconds"] == build_approx(MEAN * q[1:3].mean())


@pytest.mark.parametrize("z", [0.3, -40.0])
def test_cwm_censors_a_completed_play(z):
    def compute_interest(t):
        return logit(np.exp(-40 / (t + 1)))

    assert compute_loss(methods.CWM(), [z], 7.0) == build_approx((z - compute_interest(7)) ** 2 / 8)
    assert compute_loss(methods.CWM(), [z], 45.0) == build_approx(-stats.norm.logcdf((z - compute_interest(30)) / 2))
    assert [decode_logits("cwm", [compute_interest(t)])["typical_seconds"] for t in (7, 45)] == [build_approx(7), 30]


def test_egmn_matches_its_formula():
    z, method = np.linspace(-1, 1, 8), methods.EGMN(components=2)
    w, (skip, *rest) = softmax(z[:3]), compute_softplus(z[3:]) + 0.002
    means = np.array([skip, skip + rest[0], skip + rest[1]])
    density = w @ [stats.expon.pdf(0.5, scale=skip), *stats.norm.pdf(0.5, means[1:], rest[2:])]
    assert compute_loss(method, z, 7.0) == build_approx(-np.log(density) + 0.1 * w @ np.log(w) + abs(w @ means - 0.5))
    assert decode_logits(method, z)["typical_seconds"] == build_approx(MEAN * w @ means)


def test_hegm_matches_its_formula():
    z, method = np.linspace(-1, 1, 8), methods.HEGM(components=2)
    w = np.append(expit(z[0]), expit(-z[0]) * softmax(z[1:3]))
    (skip, *rest) = compute_softplus(z[3:]) + 0.002
    distributions = [stats.expon(scale=skip), stats.norm(rest[0], rest[2]), stats.norm(rest[1], rest[3])]
    assert compute_loss(method, z, 7.0) == build_approx(
        -np.log(w @ [distribution.pdf(7 / 20) for distribution in distributions])
    )
    outputs = decode_logits(method, z, beyond=[7])
    assert outputs["beyond_7s"] == build_approx(w @ [distribution.sf(7 / 20) for distribution in distributions])
    assert w @ [distribution.sf(outputs["median_seconds"] / 20) for distribution in distributions] == build_approx(0.5)


def test_ziln_matches_its_formula():
    p, sigma = expit(1.5), 3 * (0.01 + 0.99 * expit(-0.5))
    distribution, z = stats.lognorm(sigma, scale=np.exp(2)), [1.5, 2.0, -0.5]
    assert compute_loss(methods.ZILN(), z, 7.0) == build_approx(-np.log(p) - stats.norm.logpdf(np.log(7), 2, sigma))
    assert compute_loss(methods.ZILN(), z, 0.0) == build_approx(-np.log(1 - p))
    outputs = decode_logits("ziln", z)
    assert (outputs["typical_seconds"], outputs["median_seconds"]) == (
        build_approx(p * distribution.mean()),
        build_approx(distribution.isf(0.5 / p)),
    )


@pytest.mark.parametrize(
    ("standalone", "method", "divisor"),
    [
        (wt.losses.WeightedLogloss(normalize=True), methods.WeightedLogloss(normalize=True), 1),
        (wt.losses.QuantileLogloss(), methods.DurationQuantile(), 1),
        (wt.losses.ThresholdLogloss(), methods.CREAD(order_weight=0, restoration_weight=0), 4),
        (wt.losses.EMDLogloss(), methods.EMD(), 3),
        (wt.losses.EMDLogloss(as_published=True), methods.EMD(), 1),
        (wt.losses.SquaredEMD(), methods.EMD(squared=True), 1),
        (wt.losses.SoftmaxCrossEntropy(), methods.DistillSoftmax(), 2),
        (wt.losses.DistillEMDLoss(), methods.DistillEMD(), 5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_standalone_loss_equals_its_methods_loss_and_skips_invalid_rows(standalone, method, divisor):
    logits = Z[: method.width(4)]
    labels = wt.layers.Labels(method, TABLE)((tf.constant([30.0, 30.0]), tf.constant([7.0, np.nan])))
    rebuilt = tf.keras.losses.deserialize(tf.keras.losses.serialize(standalone))
    assert float(rebuilt(labels, np.float32([logits] * 2))) == build_approx(compute_loss(method, logits, 7.0) / divisor)


def test_the_normal_distribution_in_portable_operations_matches_scipy():
    z, levels = np.linspace(-30, 30, 6001, dtype="float32"), np.float32([1e-7, 1e-4, *np.arange(1, 100) / 100, 0.9999])
    np.testing.assert_allclose(normal.compute_cdf(z), stats.norm.cdf(z), atol=5e-6)
    np.testing.assert_allclose(normal.compute_quantile(levels), stats.norm.ppf(levels.astype(float)), atol=6e-6)


@pytest.mark.parametrize(
    ("reduction", "expected"), [("sum", 11), ("sum_over_batch_size", 11 / 3), ("mean_with_sample_weight", 11 / 4)]
)
def test_reductions_count_a_row_of_zero_weight_but_not_an_invalid_one(reduction, expected):
    loss = wt.losses.LabelLoss("regression", reduction=reduction)
    assert float(loss([1.0, 2.0, 3.0, np.nan], np.zeros((4, 1)), [5 / 3, 7 / 3, 0, 9])) == build_approx(expected)
