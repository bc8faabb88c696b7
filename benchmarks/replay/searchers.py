"""dcml's own driver and stock Optuna searchers, run on stored curves instead of training."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna

from benchmarks.replay.problems import load_problem
from dcml.config.key_effects import is_curriculum_key
from dcml.training import files
from pipeline.store.best_trial import get_best_trial
from pipeline.store.records import SweepStore
from pipeline.sweeps.coordinator import Coordinator
from search_spaces.sampling import create_distribution
from trainables.messages import TrialReport

BASELINES = {
    "random search": lambda seed: (optuna.samplers.RandomSampler(seed), optuna.pruners.NopPruner()),
    "TPE with ASHA": lambda seed: (
        optuna.samplers.TPESampler(seed=seed),
        optuna.pruners.SuccessiveHalvingPruner(min_resource=1),
    ),
    "GPSampler": lambda seed: (optuna.samplers.GPSampler(seed=seed), optuna.pruners.NopPruner()),
}


class Trial(NamedTuple):
    config_index: int
    epoch_count: int
    warmup_epoch_count: int


class Search(NamedTuple):
    """The index of the selected config, the `trials` on the search's seed, and the number of race runs."""

    selected_index: int
    trials: list[Trial]
    race_run_count: int = 0

    def count_runs(self, table, shares_warmup):
        """Return the training compute in full runs. Only a search of the curricula shares its warm-up."""
        epoch_count = sum(trial.epoch_count for trial in self.trials)
        if shares_warmup and all(map(is_curriculum_key, table.space.search)):
            warmups = [min(trial.epoch_count, trial.warmup_epoch_count) for trial in self.trials]
            epoch_count -= sum(warmups) - max(warmups)
        return epoch_count / table.space.base.epochs + self.race_run_count


def replay_dcml(table, seeds, sampler_seed, overrides):
    """Run a sweep with one worker. `seeds` are the stored seeds that stand for its search and race seeds."""
    # The replay's baselines are not given the true noise ratio, so the paper's policy is not either.
    keys = {"seed": sampler_seed, "sweep.seeds": 0, "sweep.race_seeds": 1, "noise.ratio": 0} | overrides
    config_indices = {}
    with tempfile.TemporaryDirectory() as directory:
        store = SweepStore(Path(directory), load_problem(table.name, keys), "replay")
        coordinator = Coordinator(store, lambda record: None)
        while record := coordinator.get_next_run():
            spec = record.spec
            if spec.role == "trial":
                config_indices[spec.name] = table.find_config(spec.params, config_indices.values())
            curve = table.accuracies[
                config_indices[spec.best_trial_name or spec.name], seeds[spec.role == "race"]
            ]
            _replay_run(coordinator, record, curve)
        selected_index = config_indices[get_best_trial(store, 0).spec.name]
    trials = [
        Trial(config_indices[t.spec.name], len(t.metrics), t.warmup_epoch_count) for t in store.list_trials(0)
    ]
    return Search(selected_index, trials, len(store.by_name) - len(trials))


def _replay_run(coordinator, record, curve):
    metrics = []
    for epoch, accuracy in zip(record.schedule, curve, strict=True):
        metrics = [*metrics, {"epoch": epoch.number, "steps": epoch.steps.stop, "val_accuracy": accuracy}]
        coordinator.handle_report(record, TrialReport(done=False, metrics=metrics))
        if record.directory.has_file(files.STOP):
            break
    record.directory.write_json(files.RESULT, {"config": {}, **metrics[-1]})
    coordinator.handle_report(record, TrialReport(done=True, metrics=metrics))


def replay_baseline(name, table, seeds, sampler_seed, trial_count):
    """Yield the search after each trial. The first is the default, at the λ that it applied."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = table.space
    sampler, pruner = BASELINES[name](sampler_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    distributions = {key: create_distribution(domain) for key, domain in space.search.items()}
    domain = space.search["curriculum.lambda"]
    applied_lambda = np.clip(table.default_lambdas[seeds[0]][-1], domain.low, domain.high)
    study.enqueue_trial(space.default_points[0] | {"curriculum.lambda": float(applied_lambda)})
    trials = []
    for number in range(trial_count):
        trial = study.ask(distributions)
        index = table.find_config(trial.params, [each.config_index for each in trials]) if number else 0
        curve = table.accuracies[index, seeds[0]]
        for epoch_number, accuracy in enumerate(curve, 1):
            trial.report(accuracy, epoch_number)
            if epoch_number < len(curve) and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, accuracy)
        trials = [*trials, Trial(index, epoch_number, trial.params["curriculum.proxy_epochs"])]
        yield Search(trials[study.best_trial.number].config_index, trials)
