"""Copies the records to MLflow and Optuna's database, from one thread of the driver.

So each database has one writer, training waits for neither, and both are updated after an outage.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from dcml.errors import InputError
from dcml.redaction import redact_credentials
from pipeline.log import logger
from pipeline.store.records import RunRecord, SweepStore
from search_spaces.space import SweepSettings

_SYNC_INTERVAL_SECONDS = 2.0


class Tracker(Protocol):
    def write_record(self, store: SweepStore, record: RunRecord) -> None:
        """Update the database to the state of `record`. This is idempotent."""

    def finalize_sweeps(self) -> None:
        """Write the overall results, after all the records."""


def _open_mlflow(stores: Sequence[SweepStore]) -> Tracker:
    from pipeline.tracking.mlflow_tracker import MlflowTracker

    return MlflowTracker({store.series: store for store in stores})


def _open_optuna(stores: Sequence[SweepStore]) -> Tracker:
    from pipeline.tracking.optuna_tracker import OptunaTracker

    return OptunaTracker(stores)


def check_servers(settings: SweepSettings) -> None:
    """Raise InputError if the MLflow or Optuna server that `settings` names cannot be used."""
    try:
        if uri := settings.mlflow_uri:
            key = "sweep.mlflow_uri"
            from pipeline.tracking.mlflow_client import create_client

            create_client(uri).search_experiments(max_results=1)
        if uri := settings.optuna_uri:
            key = "sweep.optuna_uri"
            from pipeline.tracking.optuna_tracker import open_storage

            open_storage(uri)
    except Exception as error:
        raise InputError(
            redact_credentials(f"{key}={uri} cannot be used: {_describe_error(error)}")
        ) from None


class _TrackerQueue:
    """One database, and the records that are not yet written to it."""

    def __init__(
        self, name: str, open_tracker: Callable[[Sequence[SweepStore]], Tracker], stores: Sequence[SweepStore]
    ) -> None:
        self.name = name
        self._open_tracker = open_tracker
        self._stores = stores
        self.pending: dict[tuple[SweepStore, str], RunRecord] = {}
        self.failure: str | None = None
        self._tracker: Tracker | None = None

    def write_pending(self, *, finalize: bool = False) -> None:
        try:
            if not self._tracker:
                self._tracker = self._open_tracker(self._stores)
                for store in self._stores:  # a rebuilt database also lacks the records written earlier
                    self.pending.update({(store, name): run for name, run in store.by_name.copy().items()})
            for key in list(self.pending):
                copy = replace(self.pending.pop(key))  # the driver keeps changing the record
                self._tracker.write_record(key[0], copy)
            if finalize:
                self._tracker.finalize_sweeps()
            self.failure = None
        except Exception as error:
            if not self.failure:
                logger.warning(
                    "%s cannot be written to (%s); training continues", self.name, _describe_error(error)
                )
            self.failure = _describe_error(error)
            self._tracker = None


class TrackingSynchronizer:
    """Writes the records of `stores` to both databases, from `start` until `close`."""

    def __init__(self, *stores: SweepStore) -> None:
        self._queues = [
            _TrackerQueue("MLflow", _open_mlflow, stores),
            _TrackerQueue("Optuna", _open_optuna, stores),
        ]
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="dcml-tracking", daemon=True)

    def start(self) -> None:
        """Create the databases if needed, and begin to write. Further calls do nothing."""
        if self._thread.ident is None:
            self._thread.start()

    def handle_change(self, store: SweepStore, record: RunRecord) -> None:
        for queue in self._queues:
            queue.pending[store, record.spec.name] = record

    def close(self) -> None:
        if self._thread.ident is None:
            return
        self._closing.set()
        self._thread.join()
        for queue in self._queues:
            was_healthy = not queue.failure
            queue.write_pending(finalize=True)
            if queue.failure and was_healthy:  # reopening a tracker rebuilds a corrupt database
                queue.write_pending(finalize=True)
            if queue.failure:
                logger.warning(
                    "%s is behind the results. Repeat this command when it is available", queue.name
                )

    def _run_loop(self) -> None:
        while not self._closing.is_set():
            for queue in self._queues:
                queue.write_pending()
            self._closing.wait(_SYNC_INTERVAL_SECONDS)


def _describe_error(error: Exception) -> str:
    return redact_credentials(str(error).partition("\n")[0])[:300] or type(error).__name__
