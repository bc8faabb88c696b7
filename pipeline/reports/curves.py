"""The charts that follow a sweep's methods and trials over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline import plotting
from pipeline.reports.charts import escape_mathtext
from pipeline.store.comparisons import Method
from pipeline.store.records import RunRecord


def draw_learning_curves(methods: Sequence[Method]) -> Figure:
    """Draw the validation accuracy and the training loss of `methods`, as means over evaluation seeds."""
    return _draw_mean_curves(methods, plotting.CURVE_TITLES)


def draw_schedules(methods: Sequence[Method]) -> Figure:
    """Draw the thresholds of `methods` in each epoch, as means over evaluation seeds."""
    return _draw_mean_curves(methods, plotting.SCHEDULE_TITLES)


def _draw_mean_curves(methods: Sequence[Method], titles_by_column: dict[str, str]) -> Figure:
    figure = Figure(figsize=(10, 3.4))
    panels = figure.subplots(1, len(titles_by_column))
    colours = plotting.assign_method_colours([method.name for method in methods])
    lines = {}
    for axes, (column, title) in zip(panels, titles_by_column.items(), strict=True):
        for method in methods:
            if curve := method.compute_mean_curve(column):
                style = "--" if method.reference else "-o"  # a default that won lies on its policy's line
                (lines[escape_mathtext(method.name)],) = axes.plot(
                    list(curve), list(curve.values()), style, color=colours[method.name], markersize=3
                )
        plotting.style_axes(axes, title, "Epoch", "")
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    figure.legend(
        lines.values(), lines, loc="center left", bbox_to_anchor=(0.81, 0.5), frameon=False, fontsize=9
    )
    figure.subplots_adjust(left=0.06, right=0.8, bottom=0.15, top=0.9, wspace=0.28)
    return figure


def draw_search_progress(trials_by_arm: dict[str, list[RunRecord]], has_default_trials: bool) -> Figure:
    """Draw each arm's complete trials and their running maximum against the steps that it has trained."""
    figure = Figure(figsize=(8, 3.6))
    axes = figure.subplots()
    colours = plotting.assign_method_colours(list(trials_by_arm))
    for name, trials in trials_by_arm.items():
        _draw_arm_progress(axes, name, trials, colours[name])
        if has_default_trials and trials[0].state == "complete":
            label = escape_mathtext(f"{name}, no search")
            axes.axhline(trials[0].score, color=colours[name], linestyle=":", label=label)
    plotting.style_axes(axes, "", "Training steps of all trials", "Validation accuracy")
    axes.legend(frameon=False, fontsize=9)
    figure.subplots_adjust(left=0.1, right=0.98, bottom=0.14, top=0.97)
    return figure


def _draw_arm_progress(axes: Axes, name: str, trials: list[RunRecord], colour: str) -> None:
    step_counts = np.cumsum([trial.steps for trial in trials])
    accuracies = np.array([trial.val_accuracy if trial.state == "complete" else np.nan for trial in trials])
    axes.plot(step_counts, accuracies, "o", color=colour, markersize=4)
    axes.step(
        step_counts, np.fmax.accumulate(accuracies), where="post", color=colour, label=escape_mathtext(name)
    )
