"""Best trials, and the runs on evaluation seeds that compare them with the references."""

import statistics
from typing import Any

from dcml.config.key_effects import is_curriculum_key
from pipeline.store.racing import create_race_spec, evaluate_race
from pipeline.store.records import RunRecord, RunSpec, SweepStore
from search_spaces.space import DEFAULT


def format_ratio_prefix(ratio: float) -> str:
    """Return the prefix of the names of the runs, the study and the best config of `ratio`."""
    return f"noise{ratio + 0.0}"


def get_best_trial(store: SweepStore, ratio: float, arm_index: int = 0) -> RunRecord | None:
    """Return the best trial of one arm so far."""
    return evaluate_race(store, ratio, arm_index).leader


def select_task_trial(store: SweepStore, ratio: float, task: dict[str, Any]) -> RunRecord | None:
    """Return the best among the best trials of the arms that have `task`, an element of `space.tasks`.

    They are ranked by their mean validation accuracy over the seeds on which all of them have run.
    """
    arm_indices = [index for index, arm in enumerate(store.space.arms) if task.items() <= arm.items()]
    trials = list(filter(None, (get_best_trial(store, ratio, index) for index in arm_indices)))
    if not trials:
        return None
    further_runs: list[dict[int, RunRecord]] = [{} for _ in trials]
    if race_seeds := store.space.race_seeds:
        for runs, trial in zip(further_runs, trials, strict=True):
            race_specs = [create_race_spec(trial, seed) for seed in race_seeds]
            runs |= get_complete_runs(store, race_specs + list_confirmations(store, trial.spec))
    common_seeds = set.intersection(*map(set, further_runs))
    accuracies = [
        statistics.fmean(run.score for run in (trial, *(runs[seed] for seed in common_seeds)))
        for runs, trial in zip(further_runs, trials, strict=True)
    ]
    return trials[accuracies.index(max(accuracies))]


def get_selected_spec(store: SweepStore, ratio: float, arm_index: int) -> RunSpec | None:
    """Return the run to evaluate for an arm: its best trial so far, or its config if there are no trials."""
    if not store.space.trial_count:
        name = format_ratio_prefix(ratio) + (f"-arm{arm_index}" if store.space.grid else "")
        return RunSpec(name, "trial", ratio, store.space.arms[arm_index])
    trial = get_best_trial(store, ratio, arm_index)
    return trial.spec if trial else None


def list_confirmations(store: SweepStore, trial: RunSpec) -> list[RunSpec]:
    """Return the runs that retrain `trial`, one for each evaluation seed."""
    specs = []
    for seed in store.evaluation_seeds:
        name = f"{trial.name}-seed{seed}"
        specs.append(
            RunSpec(name, "confirmation", trial.ratio, trial.params, {"seed": seed}, None, trial.name)
        )
    return specs


def list_references(store: SweepStore, ratio: float, name: str, trial: RunSpec | None) -> list[RunSpec]:
    """Return the runs of the reference `name` for the best `trial` of an arm, which may not be known yet."""
    if name != DEFAULT:
        return _list_mode_references(store, ratio, name, trial)
    if trial is None:
        return []
    if store.is_default_trial(trial):
        return list_confirmations(store, trial)
    default = store.get_default_trial(ratio, store.get_arm_index(store.by_name[trial.name]))
    assert default is not None  # a sweep with no default trials has no such reference
    specs = []
    for spec in list_confirmations(store, default.spec):
        if spec.name not in store.by_name:  # it exists if the default won before the sweep was extended
            name = f"{default.spec.name}-{DEFAULT}-seed{spec.fixed['seed']}"
            spec = RunSpec(name, "reference", ratio, spec.params, spec.fixed, None, default.spec.name)
        specs.append(spec)
    return specs


def _list_mode_references(store: SweepStore, ratio: float, mode: str, trial: RunSpec | None) -> list[RunSpec]:
    """Return the runs of `mode` that share each of `trial`'s keys that has an effect under that mode.

    If such a key varies, there are none until `trial` is known.
    """
    space = store.space
    if trial is None and not space.arms_share_references:
        return []
    trial_params = trial.params if trial else {}
    keys = space.select_reference_keys(trial_params, trial_params.get("learner.name"))
    if store.is_format_1:  # its references shared no curriculum key
        keys = [key for key in keys if not is_curriculum_key(key)]
    params = {key: trial_params[key] for key in keys}
    trial_name = trial.name if trial and params else None
    specs = []
    for seed in store.evaluation_seeds:
        name = f"{trial_name or format_ratio_prefix(ratio)}-{mode}-seed{seed}"
        if name in store.by_name and store.by_name[name].spec.params != params:
            name += "-v2"  # format 1 used the name for a run that shared fewer keys
        fixed = {"seed": seed, "curriculum.mode": mode}
        specs.append(RunSpec(name, "reference", ratio, params, fixed, best_trial_name=trial_name))
    return specs


def get_complete_runs(store: SweepStore, specs: list[RunSpec]) -> dict[int, RunRecord]:
    """Return the complete runs among `specs`, by seed."""
    runs = filter(None, (store.by_name.get(spec.name) for spec in specs))
    return {run.config_values["seed"]: run for run in runs if run.state == "complete"}


def list_required_runs(store: SweepStore) -> list[RunSpec]:
    """Return the runs after the search that the results so far require: races, then the longest others."""
    space = store.space
    specs: list[RunSpec] = []
    for ratio in space.ratios:
        is_search_finished = store.is_search_finished(ratio)
        for arm_index in range(len(space.arms)):
            trial = None
            if is_search_finished and (pending := evaluate_race(store, ratio, arm_index).pending):
                specs += pending
            elif is_search_finished:
                if not (trial := get_selected_spec(store, ratio, arm_index)):
                    continue
                specs += list_confirmations(store, trial)
            for name in space.settings.references:
                specs += list_references(store, ratio, name, trial)
    specs_by_name = {spec.name: spec for spec in specs}
    return sorted(specs_by_name.values(), key=lambda spec: (spec.is_tested, "curriculum.mode" in spec.fixed))
