"""The charts of the reports. Each `render` function returns a PNG file's content."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from pipeline import plotting
from pipeline.store.statistics import Estimate

_MAX_EASY_PAIRS = 30_000
_COLUMN_COUNT = 3
CP_MAP_DESCRIPTION = (
    "Each point is a pair of classes: μ is the mean probability that the first's images get for the second, "
    "and σ is its spread."
)


def encode_figure(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def escape_mathtext(value: Any) -> Any:
    return value.replace("$", r"\$") if isinstance(value, str) else value


def render_cp_map(pairs: pa.Table, mu_threshold: float | None, sigma_threshold: float | None) -> bytes:
    """`pairs` has one epoch of cp_stats.parquet. Easy pairs are subsampled to `_MAX_EASY_PAIRS`."""
    easy_pairs = pairs.filter(pc.field("group") == "easy")
    stride = 1 + len(easy_pairs) // _MAX_EASY_PAIRS
    sample = easy_pairs.take(pa.array(range(0, len(easy_pairs), stride), pa.int64()))
    drawn_pairs = pa.concat_tables([sample, pairs.filter(pc.field("group") != "easy")])
    rows = drawn_pairs.select(["mu", "sigma", "group"]).to_pylist()
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    plotting.draw_cp_map(figure.subplots(), "", rows, mu_threshold, sigma_threshold)
    return encode_figure(figure)


def render_accuracy_lines(lines: Mapping[str, Mapping[str, Estimate]], noise_labels: Sequence[str]) -> bytes:
    """`lines` has each method's test accuracy by noise label. They are offset to separate the intervals."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    colours = plotting.assign_method_colours(list(lines))
    for index, (name, points) in enumerate(lines.items()):
        offset = (index - (len(lines) - 1) / 2) * min(0.06, 0.5 / len(lines))
        axes.errorbar(
            [noise_labels.index(label) + offset for label in points],
            [estimate.mean for estimate in points.values()],
            [estimate.ci95 or 0 for estimate in points.values()],
            fmt="-o",
            color=colours[name],
            capsize=3,
            label=escape_mathtext(name),
        )
    axes.set_xticks(range(len(noise_labels)), noise_labels)
    axes.set_xlim(-0.5, len(noise_labels) - 0.5)
    plotting.style_axes(axes, "", "Noise in the training labels", "Test accuracy")
    axes.legend(frameon=False)
    return encode_figure(figure)


def render_trial_scatter(trials: Sequence[dict[str, Any]], keys: Sequence[str]) -> bytes:
    """Plot validation accuracy against each of `keys`. `trials` are rows of trials.parquet."""
    row_count = math.ceil(len(keys) / _COLUMN_COUNT)
    figure = Figure(figsize=(10, 2.6 * row_count), layout="constrained")
    panels = figure.subplots(row_count, _COLUMN_COUNT, sharey=True, squeeze=False).flatten()
    for index, (axes, key) in enumerate(zip(panels, keys, strict=False)):
        for state, face_colour in (("pruned", "none"), ("complete", plotting.BLUE)):
            rows = [row for row in trials if row["state"] == state and row[key] is not None]
            axes.scatter(
                [escape_mathtext(row[key]) for row in rows],
                [row["val_accuracy"] for row in rows],
                facecolors=face_colour,
                edgecolors=plotting.BLUE,
                label=state,
            )
        plotting.style_axes(axes, "", key, "" if index % _COLUMN_COUNT else "Validation accuracy")
    for unused_axes in panels[len(keys) :]:
        unused_axes.remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return encode_figure(figure)
