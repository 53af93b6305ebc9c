"""Divides a log's rows among workers.

All of a user's plays go to one worker. So each worker has an unbiased sample of every time window, and needs no
communication to find the duplicates of a play, or a user's first play.
"""

import dataclasses

import numpy as np

from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime.data.interaction_query import DAY_NUMBER_SQL, InteractionQuery, build_is_missing_id_sql
from tfwatchtime.data.schema import InputSchema
from tfwatchtime.data.user_plays import UserPlays


def redistribute_rows(plays: InteractionQuery) -> None:
    """Replaces the rows that each worker has read from its files by the rows of its users, from all files."""
    db, peers = plays.db, plays.peers
    if peers.worker_count == 1:
        return
    shard = db.gather_rows(f"FROM {plays.table}", peers, _build_is_local_row_sql(plays.layout.schema, peers))
    db.execute_sql(f"CREATE OR REPLACE TABLE {plays.table} AS FROM {shard} ORDER BY source, place; DROP TABLE {shard}")


def create_shard_table(plays: InteractionQuery, peers: Communicator) -> str:
    """Copies this worker's rows out of a table that each of `peers` has in full, and returns the new table's name."""
    table = plays.db.generate_table_name()
    is_local = _build_is_local_row_sql(plays.layout.schema, peers)
    plays.db.execute_sql(f"CREATE TABLE {table} AS FROM {plays.table} WHERE {is_local}")
    return table


def gather_row_sample(plays: InteractionQuery, row_count: int, play_hashes: np.ndarray) -> InteractionQuery:
    """Returns a query over a local copy of about `row_count` rows from all workers.

    The sample also has the plays with `play_hashes`, and the first and the last row of each file and day.
    """
    boundary_rows = (
        f"SELECT unnest([arg_min(rowid, time), arg_max(rowid, time)]) {plays.from_where_sql} "
        f"GROUP BY source, {DAY_NUMBER_SQL}"
    )
    is_sampled = plays.sample_rows(row_count).condition
    is_required = plays.filter_by_hashes(play_hashes).condition
    sample = plays.filter_rows(f"({is_sampled}) OR ({is_required}) OR rowid IN ({boundary_rows})")
    user_plays = _gather_user_plays(sample)
    table = sample.gather_columns("*")
    return InteractionQuery(plays.db, plays.layout, table, peers=LOCAL_COMMUNICATOR, user_plays=user_plays)


def _gather_user_plays(sample: InteractionQuery) -> UserPlays | None:
    """Returns the plays from all workers that are among the recent plays of some row of `sample`."""
    user_plays, schema = sample.user_plays, sample.layout.schema
    if user_plays is None:
        return None
    user_column = schema.get_sql_column(str(schema.user))
    users, times = sample.db.fetch_arrays(f"SELECT {user_column}, time {sample.from_where_sql}")
    row_indices = np.setdiff1d(user_plays.find_recent_row_indices(schema, users, times), [-1])
    frames = sample.peers.gather_values(user_plays.frame.take(row_indices))
    return dataclasses.replace(user_plays, frame=UserPlays.from_frames(frames).frame)


def _build_is_local_row_sql(schema: InputSchema, peers: Communicator) -> str:
    """Returns SQL that is true for the rows of a table of plays that belong to this worker."""
    shard_key = "event"
    if schema.user:
        user = schema.get_sql_column(schema.user)
        item = schema.get_sql_column(schema.item) if schema.item else "event"
        shard_key = f"CASE WHEN {build_is_missing_id_sql(user)} THEN hash({item}, floor(time)) ELSE hash({user}) END"
    return f"hash({shard_key}) % {peers.worker_count} = {peers.worker_index}"
