"""Collective operations among a job's workers, each of which runs the same code on its own rows."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from tfwatchtime._utils.errors import InputError


class RemoteWorkerError(InputError):
    """An `InputError` that another worker raised for its own rows."""


class Communicator:
    """The communicator of a single worker. The subclass `ranking.workers.WorkerGroup` connects several.

    Every method blocks on the other workers, so all must call the same methods in the same order.

    Attributes:
        worker_count: the number of workers.
        worker_index: this worker's index, from 0.
    """

    worker_count = 1
    worker_index = 0

    def __repr__(self) -> str:
        return f"<worker {self.worker_index + 1} of {self.worker_count}>"

    def gather_values[T](self, value: T) -> list[T]:
        """Returns each worker's `value`, ordered by worker index. Raises if another worker has failed."""
        values = self._exchange_values(value)
        for error in values:
            if isinstance(error, InputError):
                raise RemoteWorkerError(*error.parts)
        return values

    def require_same_value(self, value: Any, description: str) -> None:
        """Raises unless `value` is equal on all workers. `description` names it in the message."""
        if any(worker_value != value for worker_value in self.gather_values(value)):
            raise InputError(
                f"The workers have different {description}. Give each the same command, and the same files."
            )

    def sum_across_workers(self, value: Any) -> Any:
        """Returns the sum of the workers' numbers, or the concatenation of their lists or strings."""
        return functools.reduce(operator.add, self.gather_values(value))

    def interleave_items[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yields all workers' items in round-robin order. The workers may have different numbers of items."""
        for item in itertools.chain(items, itertools.repeat(None)):
            worker_items = [worker_item for worker_item in self.gather_values(item) if worker_item is not None]
            if not worker_items:
                return
            yield from worker_items

    @contextlib.contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raises one worker's `InputError` in all workers, which would otherwise block waiting for that worker."""
        try:
            yield
        except RemoteWorkerError:
            raise
        except InputError as error:
            self._exchange_values(error)
            raise
        self.gather_values(None)

    def _exchange_values(self, value: Any) -> list[Any]:
        return [value]


LOCAL_COMMUNICATOR = Communicator()
