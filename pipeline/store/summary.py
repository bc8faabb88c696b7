"""The results of a sweep, with confidence intervals over seeds."""

import os
import shlex
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from tabulate import tabulate

from dcml import registry
from dcml.config.sections import CUSTOM, ModelConfig
from dcml.errors import InputError
from pipeline.output_directory import REPORT
from pipeline.store import best_trial, exports
from pipeline.store.comparisons import (
    COMPARISONS,
    Method,
    build_comparison_cells,
    build_comparisons_table,
    compare_methods,
    format_arm_name,
    list_methods,
)
from pipeline.store.records import TRACEBACK, RunRecord, SweepStore
from pipeline.store.rows import Row, format_noise, get_column_name, list_rows
from pipeline.store.statistics import Estimate, classify_gain
from search_spaces.space import DEFAULT, format_values
from trainables.plugins import MODEL_GROUPS, list_plugin_files

_MAX_FAILURE_REASONS = 3
_MAX_PRINTED_ARMS = 8  # whose pairs are printed
_SEARCH_CONCLUSIONS = {
    "helps": "The search beat the default config",
    "unclear": "The search beat the default config on validation classes, but not clearly on test classes",
    "harms": "The best trial is worse than the default config on test classes: prefer the default",
    None: "The search beat the default config on validation classes; that has no interval on test classes",
}


def format_table(cells: Sequence[Mapping[str, str | None]]) -> str:
    return tabulate(cells, "keys", disable_numparse=True, missingval="-") if cells else ""


def _describe_search(row: Row) -> str:
    if row.is_default:
        return "The search found nothing better than the default config"
    return _SEARCH_CONCLUSIONS[classify_gain(row.gain_over_default)]


def _quote_path(path: Path) -> str:
    """Return `path` as a shell argument, relative to the working directory if it is inside it."""
    relative_path = os.path.relpath(path)
    return shlex.quote(str(path) if relative_path.startswith(("..", "-")) else relative_path)


def _format_plugin_flags(run: RunRecord, groups: Container[registry.Group]) -> str:
    names = list_plugin_files([run.config], groups)
    return "".join(f" --plugin {shlex.quote(f'{name}.py')}" for name in names)


class Summary:
    """The results in `store` so far. `rows` has one for each ratio and arm that has a best trial."""

    def __init__(self, store: SweepStore) -> None:
        self._store = store
        self.rows = list_rows(store)
        is_search_finished = all(map(store.is_search_finished, store.space.ratios))
        are_all_started = all(spec.name in store.by_name for spec in best_trial.list_required_runs(store))
        self.finished = (
            is_search_finished and are_all_started and all(run.outcome for run in store.by_name.values())
        )
        self.crashed_runs = [run.spec.name for run in store.by_name.values() if run.crashed]

    @property
    def trials(self) -> pa.Table:
        return exports.build_trials_table(self._store)

    @property
    def confirmations(self) -> pa.Table:
        return exports.build_confirmations_table(self._store)

    @cached_property
    def methods(self) -> list[Method]:
        return list_methods(self._store, self.rows)

    @property
    def comparisons(self) -> pa.Table:
        return build_comparisons_table(self.methods)

    def best(self, ratio: float, task: Mapping[str, object] | None = None) -> Path:
        """Return the best trial's config file. If the grid has several tasks, `task` selects one."""
        space = self._store.space
        matches = [each for each in space.tasks if each.items() <= (task or {}).items()]
        if not matches:
            raise InputError(f"the grid has a best trial for each task: task must be one of {space.tasks}")
        return self._store.output_directory / exports.BEST / exports.get_best_name(space, ratio, matches[0])

    def __str__(self) -> str:
        return f"{self.format_results()}\n\n{self._format_next_steps()}"

    def format_results(self, ratio: float | None = None) -> str:
        """Return the counts, the tables and the conclusions, of every noise ratio or only of `ratio`."""
        rows = [row for row in self.rows if ratio in (None, row.noise_ratio)]
        table = "\n".join(filter(None, [format_table(self.build_cells(rows)), self.format_caption()]))
        parts = [self.format_counts(), table, self._format_pairs(ratio), self.format_conclusions(rows)]
        return "\n\n".join(filter(None, parts))

    def _format_pairs(self, ratio: float | None) -> str:
        """Return the differences between the arms. The main table has those from the references."""
        arms = [each for each in self.methods if not each.reference and ratio in (None, each.noise_ratio)]
        if len(self._store.space.arms) > _MAX_PRINTED_ARMS and arms:
            return f"{COMPARISONS} compares every pair of the grid's points."
        return format_table(build_comparison_cells(compare_methods(arms)))

    def format_conclusions(self, rows: Sequence[Row] | None = None) -> str:
        """Return whether the search beat the default in each of `rows`, which are all by default."""
        space = self._store.space
        if not (self.finished and space.is_searched and space.has_default_trials):
            return ""
        conclusions: dict[str, list[str]] = {}
        for row in self.rows if rows is None else rows:
            scope = f"noise {format_noise(space, row.noise_ratio)}"
            scope += f", {format_arm_name(space, row.arm)}" if row.arm else ""
            conclusions.setdefault(_describe_search(row), []).append(scope)
        return "\n".join(f"{text} ({'; '.join(scopes)})." for text, scopes in conclusions.items())

    def format_counts(self) -> str:
        """Return the number of trials in each state, the running runs, the failures and any caveats."""
        store = self._store
        space = store.space
        states = Counter(trial.state for ratio in space.ratios for trial in store.list_trials(ratio))
        states["to come"] = store.count_planned_trials() - states.total()
        counts = ", ".join(
            f"{states[state]} {state}"
            for state in ("complete", "pruned", "failed", "running", "to come")
            if states[state]
        )
        headline = "Sweep finished" if self.finished else "Sweep not finished"
        if self.crashed_runs:
            headline += f", but {len(self.crashed_runs)} of {len(store.by_name)} runs CRASHED"
        lines = [f"{headline}. Trials: {counts}." if counts else f"{headline}."]
        for run in store.by_name.values():
            if not run.outcome:
                lines.append(
                    f"  {run.spec.name} is at step {run.steps} of {run.config_values['train.steps']}"
                )
        return "\n".join([*lines, *self._describe_failures(), *self._list_notes()])

    def _describe_failures(self) -> list[str]:
        """Describe the most frequent reasons. Crashes come first, so that other failures cannot hide them."""
        runs_by_reason: dict[str, list[RunRecord]] = {}
        for run in self._store.by_name.values():
            if run.outcome and run.outcome.failure:
                runs_by_reason.setdefault(run.outcome.failure, []).append(run)
        ranked = sorted(runs_by_reason.items(), key=lambda item: (not item[1][0].crashed, -len(item[1])))
        lines = []
        for reason, runs in ranked[:_MAX_FAILURE_REASONS]:
            lines.append(f"  {len(runs)} failed: {reason}")
            if runs[0].crashed:
                lines.append(f"    This exception is unexpected. See {runs[0].directory / TRACEBACK}")
        if omitted_count := sum(len(runs) for _, runs in ranked[_MAX_FAILURE_REASONS:]):
            lines.append(
                f"  {omitted_count} failed for other reasons: see the `failure` column of the tables"
            )
        return lines

    def _list_notes(self) -> list[str]:
        store = self._store
        space = store.space
        notes = []
        if space.search and space.trial_count != space.settings.trials:
            notes.append(
                f"The space has {space.trial_count} points for each ratio, the default included, "
                f"so sweep.trials={space.settings.trials} runs each once."
            )
        if store.time_usage.is_search_closed or store.time_usage.max_seed_count is not None:
            notes.append(
                f"sweep.time_limit_minutes={space.settings.time_limit_minutes:g} shortened the sweep. "
                "Raise it to continue."
            )
        if space.searched_task_keys:
            notes.append(
                f"Trials with different values of {', '.join(space.searched_task_keys)} solve different "
                "tasks, so their ranking is not valid."
            )
        unshared_keys = {
            key
            for row in self.rows
            for key in space.select_reference_keys(row.params, row.params.get("learner.name"))
            for mode in space.settings.reference_modes
            for run in row.runs[mode].values()
            if run.config_values[key] != row.params[key]
        }
        if unshared_keys:
            notes.append(
                f"The references do not share the best trial's {', '.join(sorted(unshared_keys))}. "
                "Raise sweep.seeds to train references that do."
            )
        return notes

    def build_cells(self, rows: Sequence[Row] | None = None) -> list[dict[str, str | None]]:
        """Return the printed table of `rows`, which are all by default, without its empty columns."""
        space = self._store.space

        def format_estimate(estimate: Estimate | None, sign: str = "") -> str | None:
            if estimate is None:
                return None
            if estimate.seeds < len(space.seeds):
                return f"{estimate:{sign}} ({estimate.seeds} of {len(space.seeds)})"
            return f"{estimate:{sign}}"

        def format_gain_over_default(row: Row) -> str | None:
            if not space.is_searched:
                return None
            return "0 (is the default)" if row.is_default else format_estimate(row.gain_over_default, "+")

        trial_column = "winner" if self.finished else "best so far"
        cells = [
            {
                "noise": format_noise(space, row.noise_ratio),
                **{get_column_name(space, key): str(value) for key, value in row.arm.items()},
                trial_column: row.trial_id and row.trial_id.partition("-trial")[2],
                "crashed trials": self._format_crash_count(row),
                "validation": None if row.val_accuracy is None else f"{row.val_accuracy:.4f}",
                "test": format_estimate(row.test),
                **{mode: format_estimate(row.references[mode]) for mode in space.settings.reference_modes},
                "gain over none": format_estimate(row.gain, "+"),
                "verdict": classify_gain(row.gain),
                "gain over default": format_gain_over_default(row),
            }
            for row in (self.rows if rows is None else rows)
        ]
        return [
            {name: text for name, text in row.items() if any(other[name] for other in cells)} for row in cells
        ]

    def _format_crash_count(self, row: Row) -> str | None:
        trials = self._store.list_trials(row.noise_ratio, self._store.space.arms.index(row.arm))
        crash_count = sum(trial.crashed for trial in trials)
        return f"{crash_count} of {len(trials)}" if crash_count else None

    def format_caption(self) -> str:
        """Return the evaluation protocol of the table, or "" if no run is tested yet."""
        space = self._store.space
        if not any(row.test for row in self.rows):
            return ""
        seeds = ", ".join(map(str, self._store.evaluation_seeds))
        if len(self._store.evaluation_seeds) > 1:
            details = [f"mean and 95% interval over evaluation seeds {seeds}"]
        else:
            details = [f"seed {seeds} alone"]
        if "model.norm" not in space.varied:
            details.append("transductive" if space.base.model.norm == "batch" else "inductive")
        backbones = space.varied.get("model.backbone", [space.base.model.backbone])
        if pretrained := [name for name in backbones if ModelConfig(name).pretrained]:  # type: ignore[union-attr]
            details.append(f"pretrained ({', '.join(pretrained)})")
        is_task_varied = {"task.ways", "task.least_ways", "task.shots"} & space.varied.keys()
        metric = "Accuracy" if is_task_varied else f"{space.base.task.title} accuracy"
        caption = f"{metric} on test classes: {'; '.join(details)}."
        if space.base.data.name == CUSTOM:
            caption += "\nIt is measured against the given labels, so mislabeled test images lower it."
        if "none" in space.settings.references:
            caption += " `none` has no curriculum."
        if DEFAULT in space.settings.references and space.is_searched:
            caption += " `default` is the config with no search."
        return caption

    def _format_next_steps(self) -> str:
        lines = [f"Compare the runs: dcml ui {_quote_path(self._store.root_directory)}"]
        report_path = self._store.output_directory / REPORT
        if report_path.exists():
            lines.append(f"Read the report: {_quote_path(report_path)}")
        if not self.finished:
            lines.append("If the sweep has stopped, its command resumes it.")
        elif self.rows and self._store.space.trial_count:
            lines.append(self._suggest_command(self.rows[-1]))
        return "\n".join(lines)

    def _suggest_command(self, row: Row) -> str:
        """Return a command that uses the best trial for the ratio and the task of `row`."""
        store = self._store
        space = store.space
        task = space.get_task(row.arm)
        trial = best_trial.select_task_trial(store, row.noise_ratio, task)
        assert trial is not None  # `row` has a complete trial of this task
        scope = f" ({format_values(task)})" if task else ""
        if space.base.data.path:
            is_unique = len(space.ratios) == len(space.tasks) == 1
            run = _quote_path(store.output_directory) if is_unique else shlex.quote(str(trial.directory))
            flags = _format_plugin_flags(trial, MODEL_GROUPS)
            return f"Classify images{scope}: dcml predict {run} --support DIRECTORY IMAGES{flags}"
        config_path = self.best(row.noise_ratio, task)
        output_directory = store.output_directory / f"retrained-{config_path.stem}"
        command = f"dcml train {_quote_path(config_path)} --out {_quote_path(output_directory)}"
        return f"Retrain the best trial{scope}: {command}{_format_plugin_flags(trial, registry.GROUPS)}"


class Summaries(dict[str, Summary]):
    """The sweeps that share a directory, by series name."""

    @property
    def finished(self) -> bool:
        return all(summary.finished for summary in self.values())

    def __str__(self) -> str:
        return "\n\n".join(f"{series}: {summary.format_results()}" for series, summary in self.items())
