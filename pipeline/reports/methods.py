"""The report sections that compare methods, of one sweep or of several."""

import itertools
from collections.abc import Iterator, Sequence

from pipeline.reports import charts, curves
from pipeline.reports.page import Section, render_page
from pipeline.store.collection import SweepCollection
from pipeline.store.comparisons import COMPARISONS, Method, build_comparison_cells, compare_methods
from pipeline.store.statistics import Estimate

MAX_LINE_COUNT = 12
_MAX_PAIR_COUNT = 500


def create_accuracy_chart(methods: Sequence[Method]) -> bytes | None:
    """Return the test accuracy of `methods` against noise, or None if there are too many lines to read."""
    methods = sorted(methods, key=lambda method: method.noise_ratio)
    lines: dict[str, dict[str, Estimate]] = {}
    for method in methods:
        lines.setdefault(method.name, {})[method.noise_label] = method.test
    if not 0 < len(lines) <= MAX_LINE_COUNT:
        return None
    return charts.render_accuracy_lines(lines, list(dict.fromkeys(method.noise_label for method in methods)))


def create_comparison_sections(methods: Sequence[Method]) -> Iterator[Section]:
    """Yield the pairwise differences, and each ratio's learning curves and threshold schedules."""
    if cells := build_comparison_cells(itertools.islice(compare_methods(methods), _MAX_PAIR_COUNT)):
        text = (
            "Differences on test classes, paired by seed, with 95% intervals that hold for each pair alone."
        )
        if len(cells) == _MAX_PAIR_COUNT:
            text += f" These are the first rows of {COMPARISONS}."
        yield Section("Every pair of methods", text, rows=cells, is_sortable=True)
    for ratio in dict.fromkeys(method.noise_ratio for method in methods):
        ratio_methods = [method for method in methods if method.noise_ratio == ratio]
        if len(ratio_methods) > MAX_LINE_COUNT:
            continue
        scope = f"(noise: {ratio_methods[0].noise_label})"
        yield Section(
            f"Learning curves {scope}",
            "Means over the evaluation seeds. The last epoch is validated on more episodes than the others.",
            charts.encode_figure(curves.draw_learning_curves(ratio_methods)),
        )
        if any(method.compute_mean_curve("subject") for method in ratio_methods):
            yield Section(
                f"Threshold schedules {scope}",
                "The quantiles that each policy applied, as means over the evaluation seeds.",
                charts.encode_figure(curves.draw_schedules(ratio_methods)),
                chart_name=(ratio, "schedules"),
            )


def render_comparison_report(collection: SweepCollection) -> bytes:
    """Return the report.html of `dcml compare`."""
    methods = collection.methods
    cells = [
        {
            "noise": method.noise_label,
            "method": method.name,
            "test": f"{method.test}",
            "seeds": len(method.runs),
        }
        for method in methods
    ]
    text = "Accuracy on test classes: means and 95% intervals over each method's evaluation seeds."
    accuracy_section = Section(
        "Accuracy against noise", text, create_accuracy_chart(methods), cells, is_sortable=True
    )
    title = f"Sweeps {', '.join(collection.names)}"
    return render_page(title, "", [accuracy_section, *create_comparison_sections(methods)])
