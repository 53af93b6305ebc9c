"""Classification of the unlabelled nodes of a graph, within a time budget."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.graph.dataset import GraphDataset
from tfwatchtime.graph.scheduler import LINEAR_MEMBER, TrainingScheduler
from tfwatchtime.graph.search import NETWORK_NAMES

MEMBER_NAMES = (LINEAR_MEMBER, *NETWORK_NAMES)


@dataclasses.dataclass(frozen=True)
class NodeResult:
    """The result of `classify_nodes`.

    Attributes:
        labels: `node`, `label` and its `probability`, for every unlabelled node.
        probabilities: a row for each of those nodes, and a column for each class.
        embeddings: `node`, `embedding_0`, ... for all nodes. With `node` renamed, it is a side table for the Ranker.
        record: a row for each model and setting that was tried. Its validation `score` is NaN if there was no time to
            measure it.
        members: by name, each ensemble member's `probabilities`.
        profile: the graph's size and kind.
    """

    labels: pd.DataFrame
    probabilities: pd.DataFrame
    embeddings: pd.DataFrame
    record: pd.DataFrame
    members: dict[str, pd.DataFrame]
    profile: dict[str, Any]


def classify_nodes(
    edges: DataInput,
    labels: DataInput,
    features: DataInput | None = None,
    *,
    budget: float,
    members: Sequence[str] = MEMBER_NAMES,
    seed: int = 0,
    spelling: Spelling | None = None,
    progress: ProgressCallback = log_progress,
) -> NodeResult:
    """Predicts a label for every unlabelled node of a graph, within a time budget.

    It runs a quick search over settings, trains as many models as the budget allows, and ensembles them. Each table is
    a DataFrame, a dict of arrays or a file.

    Args:
        edges: `source`, `target` and optionally `weight`. Ids are integers or text.
        labels: `node` and `label`. A row without a label only adds its node.
        features: `node`, and columns of numbers.
        budget: seconds for the whole call. Reading the tables is the one step that cannot be cut short.
        members: the models to ensemble, from "linear", "gcn", "sage", "tagconv" and "gat". Label propagation always
            takes part.
        seed: the random seed for the splits, initial weights, dropout and sampling. How much fits in the budget still
            varies.
        spelling: the files' format options, as in `read_log`.
        progress: a function that is called with each progress line, such as `print`.

    Returns:
        A `NodeResult`, with a label for every unlabelled node and an embedding for every node.

    Raises:
        InputError: if the budget is not positive, a member is unknown, a table cannot be read, an edge's weight is
            negative, a node has two labels, or the number of classes is not from 2 to 1,000.
    """
    start_time = time.monotonic()
    if not 0 < budget < np.inf:
        raise InputError(f"budget must be above 0 seconds; received {budget}.")
    if set(members) - set(MEMBER_NAMES):
        raise InputError(f"members must be among {', '.join(MEMBER_NAMES)}; received {members!r}.")
    dataset = GraphDataset.from_tables(edges, labels, features, spelling)
    summary = "{nodes:,} nodes, {edges:,} edges, {features:,} features, {labelled:,} labels in {classes} classes"
    progress(summary.format(**dataset.statistics))
    # The margin leaves time to build the result.
    deadline = start_time + 0.96 * budget - 0.1
    scheduler = TrainingScheduler(dataset, deadline, np.random.default_rng(seed), progress)
    if LINEAR_MEMBER in members:
        with contextlib.suppress(TimeoutError):
            scheduler.fit_linear_model()
    best_trials = scheduler.search_hyperparameters([name for name in members if name in NETWORK_NAMES])
    scheduler.train_networks(best_trials)
    return _build_result(dataset, scheduler)


def _build_result(dataset: GraphDataset, scheduler: TrainingScheduler) -> NodeResult:
    all_probabilities = scheduler.ensemble.predict_probabilities()
    embedding_matrix = all_probabilities if scheduler.embeddings is None else scheduler.embeddings
    embeddings = pd.DataFrame(embedding_matrix).add_prefix("embedding_")
    embeddings.insert(0, "node", dataset.nodes)

    is_unlabelled = dataset.labels < 0
    nodes = dataset.nodes[is_unlabelled]
    probabilities = all_probabilities[is_unlabelled]
    predicted_labels = dataset.classes[probabilities.argmax(axis=1)]
    probabilities_by_member = {
        name: pd.DataFrame(member_probabilities[is_unlabelled], nodes, dataset.classes)
        for name, member_probabilities in scheduler.ensemble.average_member_probabilities().items()
    }
    return NodeResult(
        labels=pd.DataFrame({"node": nodes, "label": predicted_labels, "probability": probabilities.max(axis=1)}),
        probabilities=pd.DataFrame(probabilities, pd.Index(nodes, name="node"), dataset.classes),
        embeddings=embeddings,
        record=pd.DataFrame(scheduler.trial_records),
        members=probabilities_by_member,
        profile=dataset.statistics,
    )
