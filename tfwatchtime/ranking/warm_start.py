"""The settings and the rows with which training continues from an earlier Ranker."""

import dataclasses
import json
from collections.abc import Mapping

import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.log import Log
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.state import RankerState

#: The settings that determine the bin table, the history and the weights' shapes.
_INHERITED_SETTINGS = ("refresh", "layers", "embedding_size", "half_life_days", "duration_buckets", "bins", "max_ratio")
#: At the default learning rate, one day's rows would overwrite what the network learned from all earlier days.
_WARM_START_LEARNING_RATE = 5e-4


def resolve_warm_start_settings(
    settings: Settings,
    earlier_state: RankerState,
    explicit_settings: Mapping[str, object],
    backbone: tf.keras.layers.Layer | None,
) -> Settings:
    """Returns `settings` with the values inherited from `earlier_state`, and the warm start's default learning rate.

    Raises:
        InputError: if `backbone`, or any value in `explicit_settings`, differs from the earlier model's.
    """
    if backbone is not None and not earlier_state.model.has_matching_backbone(backbone):
        raise InputError(
            "The earlier model has different layers from this backbone, and they cannot change. Omit the backbone, "
            "or retrain from scratch."
        )
    inherited_settings = {name: getattr(earlier_state.settings, name) for name in _INHERITED_SETTINGS}
    for name, earlier_value in {**inherited_settings, "method": earlier_state.model.head.method}.items():
        requested_value = explicit_settings.get(name, earlier_value)
        # As JSON, a list equals the tuple with the same elements.
        if json.dumps(requested_value, default=repr) != json.dumps(earlier_value, default=repr):
            raise InputError(
                f"The earlier model has {name} {earlier_value}, which cannot change when training continues from it; "
                f"received {requested_value}. Omit that option, or retrain from scratch."
            )
    learning_rate = settings.learning_rate or _WARM_START_LEARNING_RATE
    return dataclasses.replace(settings, **inherited_settings, learning_rate=learning_rate)


def select_warm_start_rows(model: RankerModel, log: Log) -> Log:
    """Returns the rows of `log` that `model` has not seen, with a new validation split if the old one is unusable.

    Raises:
        InputError: if there are no new rows, or too few to hold out validation rows.
    """
    new_rows_log = model.encoder.get_feature_store().drop_seen_rows(log)
    if not new_rows_log.parts_in_history:
        raise InputError("The model has seen all of these rows already, so there is nothing new to train on.")
    has_empty_split = len(new_rows_log.parts_in_history) < len(log.parts_in_history)
    was_split_with_seen_rows = new_rows_log.left_out > 0 and "valid" in log.held_out
    if "valid" in log.rows and (has_empty_split or was_split_with_seen_rows):
        new_rows_log = new_rows_log.rebuild_validation_split()
        if "valid" not in new_rows_log.rows:
            raise InputError(
                f"Only {new_rows_log.rows['train']:,} of these rows are new to the model, which is too few to train "
                "on. Add them with update, or wait for more rows."
            )
    return new_rows_log
