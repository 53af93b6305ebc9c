"""The task inside a real TFRS model, which needs Keras 2."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import (
    assert_same,
    build_batch,
    build_random_head,
    call_head,
    convert_to_tensors,
    create_metrics,
    create_two_device_strategy,
    needs_tfrs,
)


def test_the_task_updates_each_kind_of_metric():
    head, (features, t) = build_random_head(), build_batch()
    predicted, labelled, loss = (tf.keras.metrics.Mean(name=name) for name in ("predicted", "labelled", "mean_loss"))
    task = wt.tasks.WatchTime(head, [wt.metrics.MAE()], [predicted], [labelled], [loss])
    output = call_head(head, features)
    assert float(task(tf.constant(t), output)) == float(head.loss()(t, output)) == float(loss.result())
    task(tf.constant(2 * t), output, compute_metrics=False)
    assert float(labelled.result()) == pytest.approx(t.mean())
    assert float(predicted.result()) == pytest.approx(np.mean(head.decode(output)["seconds"]))
    assert wt.tasks.WatchTime.from_config(task.get_config()).task_loss.get_config() == task.task_loss.get_config()


@needs_tfrs
class TestInTFRS:
    def test_the_task_trains_with_retrieval_and_clicks_and_exports(self, tmp_path):
        from tests.tfrs_model import train_model

        model, rows, history = train_model()
        assert history["mae"][-1] < history["mae"][0]
        assert {"auc", "xauc"} < set(history)
        exported = wt.serving.Exported(wt.export(model, tmp_path, example=rows))
        assert list(exported.inputs) == ["duration", "user", "video"]
        request = {"duration": [20.0, 0.0], "user": ["3", "unseen"], "video": ["5", "unseen"]}
        assert_same(exported(request), wt.decoded(model)(convert_to_tensors(request)))
        assert {"click", "seconds"} < set(exported(request))

    def test_one_step_on_two_devices_gives_the_weights_of_one(self):
        import tensorflow_recommenders as tfrs

        class Model(tfrs.Model):
            def __init__(self):
                super().__init__()
                self.head = build_random_head()
                self.task = wt.tasks.WatchTime(self.head, create_metrics())

            def compute_loss(self, rows, training=False):
                return self.task(rows["t"], self.head((rows["duration"], rows["x"])))

        (features, t), results = build_batch(16), []
        for strategy in (tf.distribute.get_strategy(), create_two_device_strategy()):
            with strategy.scope():
                model = Model()
                model.compile(tf.keras.optimizers.SGD(0.1))
            history = model.fit(tf.data.Dataset.from_tensors({**features, "t": t}), verbose=0).history
            results.append({"kernel": model.head.kernel.numpy(), "mae": history["mae"], "xauc": history["xauc"]})
        assert_same(*results)
