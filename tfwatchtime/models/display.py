"""The HTML with which a notebook displays a Ranker."""

import numpy as np
import pandas as pd

from tfwatchtime._utils import display
from tfwatchtime._utils.formulas import format_layer_classes
from tfwatchtime.data.interaction_query import format_utc_time
from tfwatchtime.data.schema import format_feature_list
from tfwatchtime.evaluation import formatting
from tfwatchtime.methods import Method
from tfwatchtime.ranking.state import RankerState


def render_ranker_html(state: RankerState, validation: pd.DataFrame) -> str:
    """Returns HTML with a trained Ranker's `validation` metrics, followed by its properties."""
    metadata = state.metadata
    conclusion = formatting.summarize_metrics(metadata.validation.get("model", {})) or ["A trained Ranker."]
    tables = {}
    if len(validation):
        title = f"On {metadata.validation_rows:,} validation rows"
        tables[title] = formatting.format_metric_table(validation.rename_axis(columns=None))
    return display.render_page(
        display.render_conclusion(conclusion),
        display.render_tables(tables),
        display.render_key_value_table(_describe_properties(state).items()),
    )


def render_unfitted_ranker_html(method: Method) -> str:
    """Returns HTML that describes a Ranker before `fit`."""
    return display.render_page(display.render_conclusion([f"A Ranker with the method {method.name}, not yet trained."]))


def _describe_properties(state: RankerState) -> dict[str, str]:
    """Returns the text of each property that applies to this Ranker, by its title."""
    model, losses = state.model, state.metadata.losses
    encoder = model.encoder
    if model.backbone_config:
        network = format_layer_classes(model.backbone_config.layers)
    else:
        network = f"dense layers of {', '.join(map(str, model.widths))}"
    latest_time = encoder.get_feature_store().latest_time
    properties = {
        "Method": model.head.method.name,
        "Network": f"{encoder.width} features, then {network}",
        "Inputs": format_feature_list(encoder.schema.request_inputs),
        "Side tables": ", ".join(f"on {side.key}" for side in encoder.schema.sides),
        "Targets": ", ".join(model.targets),
        "Training": f"best at epoch {np.argmin(losses) + 1} of {len(losses)}" if losses else "",
        "History": "" if np.isnan(latest_time) else f"up to {format_utc_time(latest_time)}",
    }
    return {title: text for title, text in properties.items() if text}
