"""A sweep in Optuna's database: a study for each noise ratio, whose trials keep their numbers."""

from collections.abc import Sequence

import optuna

from pipeline.store import best_trial
from pipeline.store.records import RunRecord, SweepStore
from pipeline.tracking.mlflow_client import format_sqlite_uri
from pipeline.tracking.sqlite_files import rename_if_corrupt
from search_spaces.sampling import STATES, create_distribution


def open_storage(uri: str) -> optuna.storages.RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    engine_options = {"connect_args": {"timeout": 60}} if uri.startswith("sqlite") else {}
    return optuna.storages.RDBStorage(uri, engine_kwargs=engine_options)


class OptunaTracker:
    """Writes the sweeps in `stores`, which have one database."""

    def __init__(self, stores: Sequence[SweepStore]) -> None:
        uri = stores[0].space.settings.optuna_uri
        if not uri:
            database_path = stores[0].root_directory / "optuna.db"
            rename_if_corrupt(database_path)
            uri = format_sqlite_uri(database_path)
        storage = open_storage(uri)
        self._studies = {store: _SweepStudies(store, storage) for store in stores}

    def write_record(self, store: SweepStore, record: RunRecord) -> None:
        self._studies[store].write_record(record)

    def finalize_sweeps(self) -> None: ...


class _SweepStudies:
    """A trial is added once it and all before it have ended, so none is ever left RUNNING."""

    def __init__(self, store: SweepStore, storage: optuna.storages.RDBStorage) -> None:
        self._store = store
        space = store.space
        self._distributions = {key: create_distribution(domain) for key, domain in space.varied.items()}
        self._studies = {}
        self._trial_counts = {}
        for ratio in space.ratios if space.trial_count else ():
            name = f"{store.label}-{store.get_full_name(best_trial.format_ratio_prefix(ratio))}"
            study = optuna.create_study(
                study_name=name, storage=storage, direction="maximize", load_if_exists=True
            )
            study.set_user_attr("noise_ratio", ratio)
            self._studies[ratio] = study
            self._trial_counts[ratio] = len(study.get_trials(deepcopy=False))

    def write_record(self, record: RunRecord) -> None:
        if record.spec.role != "trial":
            return
        ratio = record.spec.ratio
        for trial in self._store.list_trials(ratio)[self._trial_counts[ratio] :]:
            if not trial.outcome:
                break
            failure = {"failure": trial.outcome.failure} if trial.outcome.failure else {}
            params = self._store.space.select_searchable_values(
                trial.spec.params
            )  # the default may be outside
            self._studies[ratio].add_trial(
                optuna.trial.create_trial(
                    state=STATES[trial.state],
                    value=trial.val_accuracy,
                    params=params,
                    distributions={key: self._distributions[key] for key in params},
                    intermediate_values={row["epoch"]: row["val_accuracy"] for row in trial.metrics},
                    user_attrs={"trial_id": trial.spec.name, "steps": trial.steps, **failure},
                )
            )
            self._trial_counts[ratio] += 1
