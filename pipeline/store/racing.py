"""The race that selects an arm's best trial: validation on further seeds, paired with the default.

The search's seed favours the trials that were lucky on it, so only the further seeds can replace the default.
"""

import statistics
from dataclasses import dataclass

from pipeline.store.records import RunRecord, RunSpec, SweepStore

MAX_CHALLENGERS = 2
_MIN_LEAD = 0.005  # in validation accuracy; a smaller lead is not worth the runs that would confirm it


@dataclass(frozen=True)
class Race:
    """`leader` is the best trial so far. It is final once the search has ended and nothing is `pending`."""

    leader: RunRecord | None
    pending: tuple[RunSpec, ...] = ()


def create_race_spec(trial: RunRecord, seed: int) -> RunSpec:
    spec = trial.spec
    name = f"{spec.name}-race{seed}"
    return RunSpec(name, "race", spec.ratio, spec.params, {"seed": seed}, best_trial_name=spec.name)


def evaluate_race(store: SweepStore, ratio: float, arm_index: int) -> Race:
    """Return the state of an arm's race, from the stored runs alone.

    The incumbent is the default trial or, if that failed, the trial with the highest accuracy. A challenger
    must keep a mean lead of `_MIN_LEAD` over it on the race seeds.
    """
    complete = [trial for trial in store.list_trials(ratio, arm_index) if trial.state == "complete"]
    ranked = sorted(complete, key=lambda trial: -trial.score)
    if not ranked or not store.space.race_seeds:
        return Race(ranked[0] if ranked else None)
    default = store.get_default_trial(ratio, arm_index)
    if default and default.state == "complete":
        incumbent = default
        challengers = [trial for trial in ranked if trial.score > default.score + _MIN_LEAD]
    else:
        incumbent, *challengers = ranked
    challengers = challengers[:MAX_CHALLENGERS]
    leads: dict[str, list[float]] = {trial.spec.name: [] for trial in challengers}
    for seed in store.space.race_seeds:
        if not challengers:
            break
        specs = [create_race_spec(trial, seed) for trial in (incumbent, *challengers)]
        if pending := tuple(spec for spec in specs if not store.has_ended(spec)):
            return Race(challengers[0], pending)
        incumbent_accuracy, *accuracies = (store.by_name[spec.name].score for spec in specs)
        for trial, accuracy in zip(challengers, accuracies, strict=True):
            leads[trial.spec.name].append(accuracy - incumbent_accuracy)
        mean_leads = {name: statistics.fmean(values) for name, values in leads.items()}
        challengers = [trial for trial in challengers if mean_leads[trial.spec.name] > _MIN_LEAD]
        challengers.sort(key=lambda trial: -mean_leads[trial.spec.name])
    return Race(challengers[0] if challengers else incumbent)
