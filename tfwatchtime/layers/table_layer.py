"""The base of the layers that keep a bin table in their weights."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime import methods
from tfwatchtime._keras.layer import (
    MIN_BUCKET_CAPACITY,
    ExactLayer,
    convert_weight_to_tensor,
    pad_duration_edges,
    read_weight,
)
from tfwatchtime._keras.private.weight_files import read_pending_weight_entries
from tfwatchtime._utils.unset import Unset
from tfwatchtime._utils.upgrades import LoadStage, apply_migration
from tfwatchtime.methods.base import Method, MethodLike
from tfwatchtime.methods.reference import MethodReference
from tfwatchtime.table import Table
from tfwatchtime.table.bin_lookup import NO_CAP, BinLookup, BucketBinLookup, bucketize_duration_tensor, clean_duration

#: The keys of extra entries in a Keras weights file. This one holds the bucket capacity, the bin count, and the
#: layer's name in UTF-8.
TABLE_METADATA_KEY = "table_outline"
#: The method's `as_published` in UTF-8, if it names a variant that the weights were trained for.
METHOD_VARIANT_KEY = "as_published"
#: The checksums of a head's calibration, and of the weights that it was fitted to.
CALIBRATION_FINGERPRINT_KEY = "calibrated_for"
_EXTRA_ENTRY_KEYS = (TABLE_METADATA_KEY, METHOD_VARIANT_KEY, CALIBRATION_FINGERPRINT_KEY)
#: The default of a keyword that keeps the value in the layer's current table.
_KEEP_CURRENT: Any = Unset()


class TableLayer(ExactLayer):
    """A layer that holds a method, and a copy of a bin table in its weights."""

    def __init__(self, method: MethodLike = None, table: Table | dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._method_reference = MethodReference(methods.resolve_method(method))
        self.bins = self._bucket_capacity = 0
        if table is not None:
            self._store_table(table if isinstance(table, Table) else Table(**table))

    @property
    def method(self) -> Method:
        """The layer's method."""
        return self._method_reference.method

    def adapt(
        self,
        duration: Any,
        watch_time: ArrayLike | None = None,
        *,
        duration_buckets: int | None = None,
        bins: int | None = None,
        max_ratio: float | None = _KEEP_CURRENT,
        edges: str = "equal-frequency",
        zero_bin: bool = True,
        beta: float = 3.0,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Fits the layer's bin table, with the arguments of `Table.fit`. Call it before you call the layer.

        A layer that already has a bin table keeps its number of bins, and by default its `max_ratio` and its number of
        duration buckets. A head's calibration is cleared.

        Raises:
            InputError: as `Table.fit` does.
            ValueError: if the new bin table does not fit in the layer's weights.
        """
        options: dict[str, Any] = {"edges": edges, "zero_bin": zero_bin, "beta": beta}
        if self.bins:
            table = self.table
            options |= {"duration_buckets": len(table.duration_edges), "bins": table.bins, "max_ratio": table.max_ratio}
        sizes = {"duration_buckets": duration_buckets, "bins": bins}
        options |= {name: size for name, size in sizes.items() if size is not None}
        if max_ratio is not _KEEP_CURRENT:
            options["max_ratio"] = max_ratio
        self._store_table(Table.fit(duration, watch_time, **options, mask=mask, sample_weight=sample_weight))

    @property
    def table(self) -> Table:
        """The bin table in the layer's weights."""
        self._require_table()
        edges = read_weight(self.duration_edges)
        bucket_indices = [*range(np.isfinite(edges).sum()), -1]  # The last bucket is for unknown durations.
        counts = read_weight(self.counts)[bucket_indices]
        has_statistics = counts.any()
        return Table(
            edges[bucket_indices[:-1]],
            read_weight(self.bin_edges)[bucket_indices],
            read_weight(self.bin_means)[bucket_indices] if has_statistics else None,
            counts if has_statistics else None,
            float(read_weight(self.max_ratio)) or None,
        )

    def rows(self, duration: tf.Tensor) -> BinLookup:
        """Looks up `[N, 1]` durations in the bin table.

        Returns:
            Each duration's row of the bin table, in the form that a method reads.
        """
        self._require_table()
        duration = clean_duration(duration)
        bucket = bucketize_duration_tensor(duration, convert_weight_to_tensor(self.duration_edges))
        # A ratio of 0 means no cap. LiteRT's converter gives a product with a constant 0 no rows at all.
        ratio = convert_weight_to_tensor(self.cap_ratio)
        cap = tf.maximum(duration * tf.maximum(ratio, 1e-9), tf.where(ratio > 0, 0.0, NO_CAP))
        cap = tf.maximum(cap, NO_CAP * tf.cast(duration <= 0, tf.float32))
        return BucketBinLookup(
            lambda name: convert_weight_to_tensor(getattr(self, f"bin_{name}")), bucket, duration=duration, cap=cap
        )

    def build(self, input_shape: Any) -> None:
        self._require_table()

    def get_config(self) -> dict[str, Any]:
        table = self.table.get_config() if self.bins else None
        return {**super().get_config(), "method": self.method.get_config(), "table": table}

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.bins:
            store[TABLE_METADATA_KEY] = np.array([self._bucket_capacity, self.bins, *self.name.encode()])
        if self.bins and isinstance(self.method.as_published, str):
            store[METHOD_VARIANT_KEY] = np.frombuffer(self.method.as_published.encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        store = apply_migration(LoadStage.WEIGHTS, type(self), store, self)
        keys = list(store.keys())
        if keys and not self.bins:
            raise ValueError(
                f"The layer {self.name!r} has no bin table to load weights into. "
                "Adapt it first, on any rows, with the same number of bins as the saved table."
            )
        super().load_own_variables({key: store[key] for key in keys if key not in _EXTRA_ENTRY_KEYS})
        if METHOD_VARIANT_KEY in keys and self.method.as_published:
            variant = store[METHOD_VARIANT_KEY][...].tobytes().decode()
            self._method_reference.method = dataclasses.replace(self.method, as_published=variant)

    def _should_require_bin_means(self) -> bool:
        return not self.method.as_published

    def _require_table(self) -> None:
        if not self.bins:
            self._allocate_stored_table()
        if not self.bins:
            raise ValueError(
                f"This {type(self).__name__} has no bin table. Call its adapt(duration, watch_time) first, "
                "or pass table=Table.fit(duration, watch_time)."
            )

    def _allocate_stored_table(self) -> None:
        """Allocates a placeholder table with the size of the one in the file that is being loaded, if there is one.

        A subclassed model's config lacks a table that was adapted after `__init__`. Loading the weights restores it.
        """
        entries = [entry.tolist() for entry in read_pending_weight_entries(TABLE_METADATA_KEY)]
        matching_entries = [entry for entry in entries if bytes(entry[2:]) == self.name.encode()]
        sizes = {(capacity, bins) for capacity, bins, *_ in matching_entries or entries}
        if len(sizes) > 1:
            raise ValueError(
                "This model's bin tables differ in size, so they cannot be matched to their layers. "
                "Give each of those layers a name=."
            )
        for capacity, bins in sizes:
            edges = np.tile(np.arange(bins), (capacity, 1))
            self._store_table(Table(np.arange(capacity), edges, edges, np.ones(edges.shape)))

    def _store_table(self, table: Table) -> None:
        """Copies `table` into the layer's weights, which the first call creates."""
        if table.counts is None and self._should_require_bin_means():
            raise ValueError(
                "This bin table has only edges, and decoding with bin midpoints would predict too high. Use "
                "table.learn(duration, watch_time), pass bin_means and counts, or set as_published=True."
            )
        capacity = max(self._bucket_capacity, MIN_BUCKET_CAPACITY, len(table.duration_edges))
        if self.bins and (capacity, table.bins) != (self._bucket_capacity, self.bins):
            raise ValueError(
                f"This layer's capacity is {self._bucket_capacity} buckets of {self.bins} bins, so {table} does not "
                "fit. Create a new layer for it."
            )
        published_ratio = self.method.published_max_ratio if self.method.as_published else None
        counts = np.zeros(table.watch_edges.shape) if table.counts is None else table.counts
        values: dict[str, Any] = {
            "duration_edges": pad_duration_edges(table.duration_edges, capacity),
            "max_ratio": np.float64(table.max_ratio or 0),
            "cap_ratio": np.asarray(table.max_ratio or published_ratio or 0, np.float32),
            "counts": _pad_bucket_rows(counts, capacity),
        }
        for name, rows in self.method.statistics(table).items():
            values[f"bin_{name}"] = _pad_bucket_rows(np.asarray(rows, np.float32), capacity)
        for name, value in values.items():
            if self.bins:
                getattr(self, name).assign(value)
            else:
                setattr(self, name, self.add_fixed_weight(name, value))
        self.bins, self._bucket_capacity = table.bins, capacity


def _pad_bucket_rows(rows: np.ndarray, capacity: int) -> np.ndarray:
    """Returns `capacity + 1` rows, repeating the last row, which is that of unknown durations."""
    return rows[np.minimum(np.arange(capacity + 1), len(rows) - 1)]
