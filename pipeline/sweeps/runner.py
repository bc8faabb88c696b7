"""Runs sweeps to completion. Several may share a directory, a Ray cluster and an MLflow experiment."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from pathlib import Path

from dcml.config import Config
from dcml.errors import RunError
from dcml.location import Location
from dcml.storage import StorageDirectory
from dcml.training.input_pins import read_pins
from pipeline.cluster import connection
from pipeline.data_check import CheckedData, check_data, select_distinct_inputs
from pipeline.output_directory import REPORT, lock_output_directory, resolve_output_directory
from pipeline.store import exports
from pipeline.store.lease import Lease
from pipeline.store.records import WARMUP_CHECKPOINTS, RunRecord, SweepStore
from pipeline.store.summary import Summaries, Summary
from pipeline.sweeps.coordinator import Coordinator
from pipeline.sweeps.progress import SweepProgress
from pipeline.sweeps.time_limit import TimeLimit
from pipeline.tracking.synchronizer import TrackingSynchronizer, check_servers
from search_spaces.space import SweepDefinition
from trainables.plugins import select_plugin_sources
from trainables.resources import Resources


def run_sweeps(
    spaces: Mapping[str, SweepDefinition],
    resources: Resources,
    out: Location,
    address: str | None,
    quiet: bool,
    on_checked: Callable[[], None] = lambda: None,
) -> Summaries:
    """Run or resume the sweeps in `spaces`, by series name, in the directory `out`.

    A single sweep has the name "". All must have the same servers and device. `address` is a Ray cluster to
    join, and `quiet` hides progress. The input is validated before `out` is created, and then `on_checked` is
    called if any run remains. A finished sweep needs neither its data nor Ray, so any machine can rebuild its
    databases.
    """
    start_time = time.monotonic()
    directory = resolve_output_directory(out)
    first_space = next(iter(spaces.values()))
    address = connection.resolve_address(address)
    stores = _open_stores(directory, spaces)
    is_finished = _is_finished(stores)
    configs = _list_configs(stores)
    if not is_finished and not address:
        connection.check_local_resources(resources, first_space.base.train.device)
    has_custom_data = any(config.data.path and Path(config.data.path).exists() for config in configs)
    data = CheckedData([], read_pins(stores[0].storage))
    if has_custom_data or not is_finished:
        data = check_data(configs, data.pins, quiet)
    for store in stores:
        store.set_inputs(*data)
    if not any(store.by_name for store in stores):  # an outage must not block a resumed sweep
        check_servers(first_space.settings)
    if not is_finished:
        on_checked()
    with lock_output_directory(directory), ExitStack() as stack:
        lease = None
        if first_space.settings.storage:
            lease = stack.enter_context(Lease(stores[0].root_storage, directory))
        stores = _open_stores(directory, spaces)
        for store in stores:
            store.set_inputs(*data)
        synchronizer = stack.enter_context(closing(TrackingSynchronizer(*stores)))
        if _is_finished(stores):
            for store in stores:
                store.save_definition()
        else:
            _execute_sweeps(stores, resources, address, lease, synchronizer, start_time, quiet)
        synchronizer.start()
        for store in stores:
            exports.write_results(store)
            store.storage.remove_directory(WARMUP_CHECKPOINTS)
            if not store.series:  # a reproduction writes a figure instead
                _write_report(store)
    summaries = Summaries({store.series: Summary(store) for store in stores})
    for series, summary in summaries.items():
        if sum(bool(row.trial_id or row.test) for row in summary.rows) < spaces[series].study_count:
            raise RunError(f"for some ratio or point of the grid, no run was completed.\n{summary}")
    return summaries


def _open_stores(directory: Path, spaces: Mapping[str, SweepDefinition]) -> list[SweepStore]:
    stores: list[SweepStore] = []
    for series, space in spaces.items():
        stores.append(SweepStore.from_definition(directory, space, series, stores[0].label if stores else ""))
    return stores


def _write_report(store: SweepStore) -> None:
    """Write the report. A machine that only rebuilds a finished sweep copies it, and so needs no images."""
    if store.space.settings.storage and not store.digests and store.storage.has_file(REPORT):
        StorageDirectory(store.output_directory).write(REPORT, store.storage.read(REPORT))
    else:
        from pipeline.reports.sweep import write_report

        write_report(store)


def _list_configs(stores: list[SweepStore]) -> list[Config]:
    return [config for store in stores for config in store.space.edge_configs]


def _is_finished(stores: list[SweepStore]) -> bool:
    return all(Summary(store).finished for store in stores)


def _execute_sweeps(
    stores: list[SweepStore],
    resources: Resources,
    address: str | None,
    lease: Lease | None,
    synchronizer: TrackingSynchronizer,
    start_time: float,
    quiet: bool,
) -> None:
    device = stores[0].space.base.train.device
    with connection.connect_to_ray(address, resources, device) as is_joined:
        from pipeline.cluster.preflight import Workload, allocate_resources

        remaining_run_count = sum(
            store.space.run_count - sum(bool(run.outcome) for run in store.by_name.values())
            for store in stores
        )
        configs = _list_configs(stores)
        plugin_sources = select_plugin_sources(configs)
        workload = Workload(
            run_count=remaining_run_count,
            device=device,
            configs=select_distinct_inputs(configs),
            digests=stores[0].digests,
            pins=stores[0].pins,
            lease=lease,
            plugin_sources=plugin_sources,
        )
        allocation = allocate_resources(resources, workload, is_joined)
        if lease:
            lease.check_held(reads_storage=True)
        for store in stores:
            store.save_definition()
        from pipeline.sweeps.tune_adapter import run_tune

        synchronizer.start()
        if not stores[0].series:  # its imports take a second, which the first trials hide
            threading.Thread(target=import_module, args=["pipeline.reports.sweep"], daemon=True).start()
        time_limits = {store: TimeLimit(store, start_time) for store in stores}
        with (
            closing(SweepProgress(stores, quiet)) as progress,
            closing(exports.LiveTables()) as tables,
        ):

            def handle_change(store: SweepStore, record: RunRecord) -> None:
                if lease:
                    lease.check_held()
                for listener in (synchronizer, progress, tables):
                    listener.handle_change(store, record)

            coordinators = [
                Coordinator(store, partial(handle_change, store), time_limits[store]) for store in stores
            ]
            run_tune(coordinators, stores[0].root_storage, allocation, plugin_sources)
        for time_limit in time_limits.values():
            time_limit.save()
