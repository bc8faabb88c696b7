"""What figures and reports share: titles, colours, row operations and the CP map."""

import colorsys
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.store.statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = list[dict[str, Any]]

# Okabe and Ito's palette, which is distinguishable with any colour vision.
GREY = "#6b6b6b"
ORANGE = "#E69F00"
SKY = "#56B4E9"
BLUE = "#0072B2"
GREEN = "#009E73"
RED = "#D55E00"
GROUP_COLOURS = {"easy": GREY, "similar": BLUE, "noisy": RED}
_ADDED_LINE_COLOURS = (RED, "#CC79A7", "#000000", "#882255", "#999933", "#332288")
_REFERENCE_COLOURS = {"none": GREY, "default": SKY, "oracle": GREEN}
_METHOD_COLOURS = (BLUE, ORANGE, *_ADDED_LINE_COLOURS, "#F0E442", "#AA4499", "#661100", "#44AA99")
CURVE_TITLES = {"val_accuracy": "Validation accuracy", "train_loss": "Training loss"}  # by metrics column
SCHEDULE_TITLES = {
    "lambda_quantile": "λ (examples kept)",
    "mu_quantile": "μ_th (easy class pairs)",
    "sigma_quantile": "σ_th (similar class pairs)",
}
_DATASET_TITLES = {
    "omniglot": "Omniglot",
    "mini_imagenet": "miniImageNet",
    "fc100": "FC100",
    "cifar_fs": "CIFAR-FS",
    "cifar100n": "CIFAR-100N",
    "food101": "Food-101",
    "mini_webvision": "miniWebVision",
}


def get_dataset_title(data_name: str) -> str:
    return _DATASET_TITLES.get(data_name, data_name)


def get_added_line_colour(index: int) -> str:
    """Return a colour that no default line of a figure has."""
    return _ADDED_LINE_COLOURS[index % len(_ADDED_LINE_COLOURS)]


def assign_method_colours(names: Sequence[str]) -> dict[str, str]:
    """Return a distinct colour for each method. A reference has the same one in every chart."""
    generated = (colorsys.hsv_to_rgb(index * 0.618 % 1, 0.7, 0.75) for index in itertools.count())
    colours = itertools.chain(
        _METHOD_COLOURS, ("#" + bytes(int(255 * c) for c in rgb).hex() for rgb in generated)
    )
    return {name: _REFERENCE_COLOURS.get(name) or next(colours) for name in dict.fromkeys(names)}


def summarize_seeds(mean_column: str, values: Iterable[float]) -> dict[str, Any]:
    """Return the columns `mean_column`, `ci95` and `seeds` for `values`, which has one value per seed."""
    estimate = Estimate.from_values(list(values))
    if estimate is None:
        return {mean_column: None, "ci95": None, "seeds": 0}
    return {mean_column: estimate.mean, "ci95": estimate.ci95, "seeds": estimate.seeds}


def filter_rows(rows: Rows, **expected: Any) -> Rows:
    """Return the `rows` whose columns have the `expected` values."""
    return [row for row in rows if all(row[key] == value for key, value in expected.items())]


def get_column(rows: Rows, key: str) -> list[float]:
    """Return the column `key`. None becomes NaN, which Matplotlib skips."""
    return [float("nan") if row[key] is None else row[key] for row in rows]


def style_axes(axes: "Axes", title: str, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.set_title(title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")


def draw_cp_map(
    axes: "Axes", title: str, pairs: Rows, mu_threshold: float | None, sigma_threshold: float | None
) -> None:
    """Scatter `pairs`, rows of cp_stats.parquet. A threshold is drawn only if it is between 0 and 1."""
    marker_area = min(24, max(4, 20_000 / max(1, len(pairs))))
    for group, colour in GROUP_COLOURS.items():
        members = filter_rows(pairs, group=group)
        axes.scatter(
            get_column(members, "mu"),
            get_column(members, "sigma"),
            s=marker_area,
            color=colour,
            alpha=0.45,
            linewidths=0,
            label=group,
            rasterized=True,
        )
    if mu_threshold and mu_threshold < 1:
        axes.axvline(mu_threshold, color="black", linestyle="--", linewidth=1, label="μ_th")
    if sigma_threshold and sigma_threshold < 1:
        axes.axhline(sigma_threshold, color="black", linestyle=":", linewidth=1, label="σ_th")
    axes.set(xscale="log", yscale="log")
    style_axes(axes, title, "CP-mean μ", "CP-var σ")
    axes.legend(frameon=False, markerscale=(40 / marker_area) ** 0.5, loc="lower right")
