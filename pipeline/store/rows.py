"""The result of each arm at each noise ratio."""

from dataclasses import dataclass, field
from typing import Any

from pipeline.store import best_trial
from pipeline.store.records import RunRecord, RunSpec, SweepStore
from pipeline.store.statistics import Estimate, estimate_paired_difference
from search_spaces.space import DEFAULT, SweepDefinition, supports_added_noise

CHOSEN = "chosen"


@dataclass(frozen=True)
class Row:
    """The best trial of one arm at one ratio. `is_default` says that the search found nothing better.

    `gain` and `gain_over_default` are its test accuracy minus `none`'s and `default`'s, paired by seed.
    `runs` has the tested runs by seed, under `chosen` and under each reference's name.
    """

    noise_ratio: float
    arm: dict[str, object]
    trial_id: str | None
    params: dict[str, Any]
    is_default: bool
    val_accuracy: float | None
    test: Estimate | None
    references: dict[str, Estimate | None]
    gain: Estimate | None
    gain_over_default: Estimate | None
    runs: dict[str, dict[int, RunRecord]] = field(repr=False, compare=False)


def list_rows(store: SweepStore) -> list[Row]:
    """Return a row for each ratio and arm that has a best trial so far."""
    return [
        _build_row(store, selected_spec, arm_index)
        for ratio in store.space.ratios
        for arm_index in range(len(store.space.arms))
        if (selected_spec := best_trial.get_selected_spec(store, ratio, arm_index))
    ]


def _build_row(store: SweepStore, selected_spec: RunSpec, arm_index: int) -> Row:
    specs_by_method = {CHOSEN: best_trial.list_confirmations(store, selected_spec)}
    for name in store.space.settings.references:
        specs_by_method[name] = best_trial.list_references(store, selected_spec.ratio, name, selected_spec)
    runs = {name: best_trial.get_complete_runs(store, specs) for name, specs in specs_by_method.items()}
    accuracies = {name: get_results(by_seed, "test_accuracy") for name, by_seed in runs.items()}
    selected_accuracies = accuracies.pop(CHOSEN)
    trial = store.by_name.get(selected_spec.name)
    return Row(
        noise_ratio=selected_spec.ratio,
        arm=store.space.arms[arm_index],
        trial_id=trial.spec.name if trial else None,
        params=selected_spec.params,
        is_default=store.is_default_trial(selected_spec),
        val_accuracy=trial.val_accuracy if trial else None,
        test=Estimate.from_values(list(selected_accuracies.values())),
        references={name: Estimate.from_values(list(values.values())) for name, values in accuracies.items()},
        gain=estimate_paired_difference(selected_accuracies, accuracies.get("none", {})),
        gain_over_default=estimate_paired_difference(selected_accuracies, accuracies.get(DEFAULT, {})),
        runs=runs,
    )


def get_results(runs: dict[int, RunRecord], key: str) -> dict[int, float]:
    """Return the value of `key` in the result.json of each of `runs`, by seed."""
    return {seed: run.get_result(key) for seed, run in runs.items()}


def format_noise(space: SweepDefinition, ratio: float) -> str:
    """Return the label of the noise `ratio` in tables and charts."""
    if "noise.entropy" in space.varied or space.base.noise.entropy != "auto":
        return "by entropy"
    has_real_noise = not supports_added_noise({"data.name": space.base.data.name}) and not ratio
    return "real" if has_real_noise else str(ratio)


def get_column_name(space: SweepDefinition, key: str) -> str:
    """Return the last component of a grid key, or the whole key if another grid key ends in the same."""
    name = key.rpartition(".")[2]
    is_ambiguous = sum(other.rpartition(".")[2] == name for other in space.grid) > 1
    return key if is_ambiguous else name
