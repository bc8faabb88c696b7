"""The report of a sweep."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import pyarrow.compute as pc

from dcml.data import cache
from dcml.errors import InputError
from dcml.training import files
from dcml.training.input_pins import check_data_unchanged
from pipeline.output_directory import REPORT
from pipeline.reports import charts, curves
from pipeline.reports.importance import compute_importances
from pipeline.reports.methods import MAX_LINE_COUNT, create_accuracy_chart, create_comparison_sections
from pipeline.reports.page import MAX_THUMBNAILS, Section, create_thumbnails, render_page
from pipeline.store import best_trial, exports
from pipeline.store.comparisons import format_arm_name
from pipeline.store.records import RunRecord, SweepStore
from pipeline.store.rows import CHOSEN, format_noise
from pipeline.store.summary import Summary

_MAX_LISTED_TRIALS = 2000
_MIN_SUSPECT_LOSS = math.log(2)  # in nats: the given label has a probability below 0.5


def write_report(store: SweepStore) -> None:
    """Write report.html and charts/ for the results so far in each result directory of `store`."""
    summary = Summary(store)
    sections = [
        *_create_result_sections(store, summary),
        *create_comparison_sections(summary.methods),
        *_create_search_sections(store, summary),
        *_create_trial_sections(store, summary),
        *_create_label_sections(store, summary),
    ]
    title = f"Sweep {store.get_full_name(store.root_directory.name)}"
    content = render_page(
        title, f"{summary.format_counts()}\n{summary.format_conclusions()}".strip(), sections
    )
    for directory in store.result_directories:
        directory.write(REPORT, content)
        for section in sections:
            if section.chart and section.chart_name:
                ratio, stem = section.chart_name
                (directory / exports.get_charts_path(ratio)).write(f"{stem}.png", section.chart)


def _format_params(params: dict[str, Any]) -> dict[str, object]:
    return {
        key.removeprefix("curriculum."): f"{value:.3g}" if isinstance(value, float) else value
        for key, value in params.items()
    }


def _create_result_sections(store: SweepStore, summary: Summary) -> Iterator[Section]:
    yield Section(
        "Accuracy against noise",
        summary.format_caption() or "No run is tested yet.",
        create_accuracy_chart(summary.methods),
        summary.build_cells(),
    )
    if store.space.varied and summary.rows:
        yield Section(
            "Best trials",
            "The values of the varied keys in each best trial.",
            rows=[
                {"noise": format_noise(store.space, row.noise_ratio)} | _format_params(row.params)
                for row in summary.rows
            ],
        )


def _create_search_sections(store: SweepStore, summary: Summary) -> Iterator[Section]:
    space = store.space
    if not space.is_searched or len(space.arms) > MAX_LINE_COUNT:
        return
    trial_rows = {row["trial_id"]: row for row in summary.trials.to_pylist()}
    for ratio in space.ratios:
        trials_by_arm = {
            format_arm_name(space, arm): trials
            for arm_index, arm in enumerate(space.arms)
            if (
                trials := list(
                    itertools.takewhile(lambda trial: trial.outcome, store.list_trials(ratio, arm_index))
                )
            )
        }
        if not trials_by_arm:
            continue
        scope = f"noise: {format_noise(space, ratio)}"
        yield Section(
            f"Search progress ({scope})",
            "Each point is a complete trial on the search's one seed, so the highest is optimistic.",
            charts.encode_figure(curves.draw_search_progress(trials_by_arm, space.has_default_trials)),
        )
        for name, trials in trials_by_arm.items():
            trials = [trial for trial in trials if trial.val_accuracy is not None]
            if importances := compute_importances(space, trials):
                yield Section(
                    f"Parameter importance ({scope}, {name})",
                    f"Each key's importance in separating the best 25% of {len(trials)} trials from the "
                    "others (PED-ANOVA). A pruned trial's accuracy is from an earlier epoch.",
                    charts.render_trial_scatter([trial_rows[t.spec.name] for t in trials], list(importances)),
                    [_format_params({key: f"{value:.0%}" for key, value in importances.items()})],
                )


def _create_trial_sections(store: SweepStore, summary: Summary) -> Iterator[Section]:
    space = store.space
    trials = [trial for ratio in space.ratios for trial in store.list_trials(ratio) if trial.outcome]
    trials.sort(key=lambda trial: (trial.spec.ratio, trial.state != "complete", -trial.score))
    best_names = {row.trial_id for row in summary.rows}
    cells = []
    for trial in trials[:_MAX_LISTED_TRIALS]:
        notes = {"default": store.is_default_trial(trial.spec), "best": trial.spec.name in best_names}
        cells.append(
            {
                "trial": trial.spec.name,
                "state": ", ".join([trial.state, *filter(notes.__getitem__, notes)]),
                "validation": None if trial.val_accuracy is None else f"{trial.val_accuracy:.4f}",
                "steps": trial.steps,
                **_format_params({key: trial.spec.params.get(key) for key in space.varied}),
            }
        )
    if cells:
        text = f"{len(cells):,} of the {len(trials):,} trials in {exports.TRIALS}. Click a heading to sort."
        yield Section("Trials", text, rows=cells, is_sortable=True)


def _create_label_sections(store: SweepStore, summary: Summary) -> Iterator[Section]:
    """Yield the CP map of each ratio's best run, and the suspect images at the highest ratio."""
    run = None
    for ratio in sorted(store.space.ratios):
        rows = [row for row in summary.rows if row.noise_ratio == ratio]
        untuned_runs = [run for row in rows for run in row.runs[CHOSEN].values()]
        if best_run := best_trial.select_task_trial(store, ratio, store.space.tasks[0]) or next(
            iter(untuned_runs), None
        ):
            run = best_run
            yield _create_cp_section(run, format_noise(store.space, ratio))
    if run:
        yield _create_suspect_section(run)


def _create_cp_section(run: RunRecord, noise_label: str) -> Section:
    """Draw the last epoch that excluded pairs."""
    filtered_epochs = [row for row in run.metrics if (row.get("mu_quantile") or 1) < 1]
    metrics = (filtered_epochs or run.metrics)[-1]
    pairs = run.directory.read_table(files.CP_STATS).filter(pc.field("epoch") == metrics["epoch"])
    return Section(
        f"The CP map (noise: {noise_label})",
        f"{charts.CP_MAP_DESCRIPTION} These are the training classes, "
        f"in epoch {metrics['epoch']} of {run.spec.name}.",
        charts.render_cp_map(pairs, metrics.get("mu_threshold"), metrics.get("sigma_threshold")),
        chart_name=(run.spec.ratio, "cp_map"),
    )


def _create_suspect_section(run: RunRecord) -> Section:
    heading = "Most suspect images"
    try:
        dataset = cache.load_dataset(run.config.images)
        check_data_unchanged(run.directory, [dataset.digest])
    except InputError:
        return Section(heading, "The images are missing, or have changed since the sweep.")
    suspects = (
        run.directory.read_table(files.EXAMPLES)
        .filter(pc.field("score") > _MIN_SUSPECT_LOSS)
        .sort_by([("score", "descending")])
        .slice(0, MAX_THUMBNAILS // 2)
        .to_pylist()
    )
    return Section(
        heading,
        f"The training images with the highest loss in {run.spec.name}. Its examples.parquet has all.",
        thumbnails=create_thumbnails(dataset, suspects, _format_note),
    )


def _format_note(example: dict[str, Any]) -> str:
    note = f"loss {example['score']:.1f}"
    return f"{note}; true label: {example['true_label']}" if example["true_label"] else note
