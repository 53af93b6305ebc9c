"""Workers that each read some of a log's files encode its rows as one worker does. Threads simulate the workers."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime.data import log_files
from tfwatchtime.features.shards import concatenate_batches
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.entity_features import EntityFeatures

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(3000, users=60, items=80, days=4, likes=True)


class ThreadCommunicator(Communicator):
    worker_count = 3

    def __init__(self, index, shared_values, barrier):
        self.worker_index, self.shared_values, self.barrier = index, shared_values, barrier

    def _exchange_values(self, value):
        self.shared_values[self.worker_index] = value
        self.barrier.wait()
        values = list(self.shared_values)
        self.barrier.wait()
        return values


def run_on_workers(work):
    shared_values, barrier = [None] * 3, threading.Barrier(3, timeout=30)

    def run_worker(index):
        communicator = ThreadCommunicator(index, shared_values, barrier)
        try:
            with communicator.propagate_errors():
                return work(communicator)
        except wt.InputError:
            raise
        except Exception:
            traceback.print_exc()
            barrier.abort()
            raise

    with ThreadPoolExecutor(3) as pool:
        return [pool.submit(run_worker, index) for index in range(3)]


def write_heterogeneous_files(directory):
    """Writes files that differ in format and size, share some plays, and alone would suggest other column kinds."""
    plays = PLAYS.assign(tags="1", mood=np.arange(len(PLAYS)) % 3)
    plays[:1500].assign(tags="1,2,3").to_parquet(directory / "a.parquet")
    plays[1400:2800].assign(user_id=plays.user_id.astype("Int64").mask(plays.index % 9 == 0)).to_csv(
        directory / "b.csv"
    )
    plays[2700:].assign(video_id="v" + plays.video_id.astype(str)).drop(columns="mood").to_json(
        directory / "c.json", orient="records"
    )
    (directory / "d.csv").touch()
    return log_files(directory, unit="s", features=["tags", "mood"], targets="is_like")


def write_overlapping_files(plays, directory):
    for part in range(3):
        pd.concat([plays[part::3], plays[:50]]).to_parquet(directory / f"{part}.parquet")
    return log_files(directory, unit="s")


LOGS = {
    "heterogeneous files": write_heterogeneous_files,
    "one user in one frame": lambda _: log_files(PLAYS.assign(user_id=7), unit="s"),
    "times that are no dates": lambda directory: write_overlapping_files(
        PLAYS.assign(time_ms=PLAYS.index // 6), directory
    ),
    "no time": lambda _: log_files(PLAYS, unit="s", time=False),
    "days by number": lambda _: log_files(PLAYS.assign(time_ms=PLAYS.index // 400), unit="s"),
}


def encode_log(files, communicator):
    log = files.read(peers=communicator)
    encoder = wt.features.Encoder()
    encoder.adapt_without_history(log)
    encoded = EncodedLog.from_replay(log.shard_rows(communicator), encoder)
    return (
        log,
        encoder.get_feature_store(),
        [*encoded.train, *encoded.valid],
        EntityFeatures().merge_log(log, encoder.get_feature_store()),
    )


def sort_by_position(shards):
    rows = concatenate_batches(shards)
    return {name: values[np.argsort(rows["position"])] for name, values in rows.items()}


@pytest.mark.parametrize("kind", LOGS)
def test_each_row_is_encoded_once_and_as_one_worker_would(kind, tmp_path):
    files = LOGS[kind](tmp_path)
    whole, feature_store, shards, entity_features = encode_log(files, LOCAL_COMMUNICATOR)
    results = [future.result() for future in run_on_workers(lambda communicator: encode_log(files, communicator))]

    actual = sort_by_position([shard for _, _, worker_shards, _ in results for shard in worker_shards])
    for name, values in sort_by_position(shards).items():
        np.testing.assert_allclose(actual[name], values, atol=2e-3, err_msg=name)
    sizes = sorted(sum(len(shard["time"]) for shard in worker_shards) for _, _, worker_shards, _ in results)
    assert sizes == [0, 0, 3000] if kind.startswith("one user") else sizes[0] > 500
    for log, worker_store, _, worker_entity_features in results:
        assert (log.schema, log.rows, log.notes) == (whole.schema, whole.rows, whole.notes)
        np.testing.assert_array_equal(worker_store.get_seen_plays().hashes, feature_store.get_seen_plays().hashes)
        pd.testing.assert_frame_equal(
            worker_entity_features.tables["item"], entity_features.tables["item"], check_like=True
        )


def test_the_gates_sample_has_every_workers_rows_with_their_recent_plays():
    files = log_files(PLAYS, unit="s", recent=3)
    sample = run_on_workers(
        lambda communicator: files.read(peers=communicator).gather_sample(500, np.zeros(0, np.int64))
    )[0].result()
    actual = sample.select_splits("train").read_rows()
    expected = files.read().select_splits("train").filter_by_positions(actual.position).read_rows()
    assert len(set(actual.features["user_id"])) > 50
    np.testing.assert_array_equal(actual.features["recent_items"], expected.features["recent_items"])


def test_each_file_is_read_by_one_worker(tmp_path):
    for day in range(6):
        PLAYS[day * 500 : (day + 1) * 500].to_csv(tmp_path / f"{day}.csv")

    def count_rows_read(communicator):
        log = log_files(tmp_path, unit="s").read(peers=communicator)
        return [source.execute_sql(f"SELECT count(*) FROM {source.view}")[0][0] for source in log.sources]

    counts = np.array([future.result() for future in run_on_workers(count_rows_read)])
    assert counts.sum(axis=0).tolist() == [500] * 6
    assert counts.sum(axis=1).tolist() == [1000] * 3


def test_one_workers_invalid_value_raises_on_all_with_its_row_number(tmp_path):
    PLAYS[:1500].to_csv(tmp_path / "a.csv")
    PLAYS[1500:].assign(is_like=2).to_csv(tmp_path / "b.csv")
    for future in run_on_workers(
        lambda communicator: log_files(tmp_path, unit="s", targets="is_like").read(peers=communicator)
    ):
        with pytest.raises(wt.InputError, match=r"b\.csv, row 1: 'is_like' is '2'"):
            future.result()


@pytest.mark.parametrize("difference", ["settings", "earlier models", "logs or side tables"])
def test_workers_that_would_train_different_models_are_rejected(difference):
    earlier = [None] * 3
    if difference == "earlier models":
        earlier[0] = wt.models.Ranker(epochs=1, layers=(4,)).fit(wt.data.read_log(PLAYS[:500], unit="s"))

    def fit(communicator):
        ranker = wt.models.Ranker(seed=communicator.worker_index * (difference == "settings"))
        ranker.workers = communicator
        users = pd.DataFrame({"user_id": range(30), "age": communicator.worker_index})
        ranker.fit(log_files(PLAYS, unit="s", join=users), start_from=earlier[communicator.worker_index])

    for future in run_on_workers(fit):
        with pytest.raises(wt.InputError, match=f"different {difference}"):
            future.result()


def test_workers_that_see_different_files_are_rejected(tmp_path):
    for index in range(3):
        PLAYS[: 1000 + index].to_csv(tmp_path / f"{index}.csv")
    for future in run_on_workers(
        lambda communicator: log_files(tmp_path / f"{communicator.worker_index}.csv", unit="s").read(peers=communicator)
    ):
        with pytest.raises(wt.InputError, match="different log files"):
            future.result()
