"""`dcml bounds`: the papers' generalization bounds for given parameters, and against the noise rate."""

import io
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dcml.errors import InputError
from dcml.location import Location
from pipeline.commands.arguments import DATA_HELP, Overrides, add_overrides
from pipeline.inputs.documents import split_overrides

if TYPE_CHECKING:
    from dcml.theory import BoundParameters

HELP = "compute the papers' generalization bounds"
_WHOLE_CLASSES = "MINO 3: whole classes"
_META_LEARNING = "MINO 4: meta-learning"


class Bound(NamedTuple):
    gap: float
    error: float  # the upper bound on the expected error
    vacuous: bool  # the range of the loss already implies this bound


class Bounds(NamedTuple):
    """The bound of each theorem for the parameters in `quantities`."""

    quantities: "BoundParameters"

    @property
    def by_theorem(self) -> dict[str, Bound]:
        return _compute_bounds(self.quantities)

    @property
    def tighter(self) -> str:
        """The training scheme with the smaller gap under MINO's theorems."""
        bounds = self.by_theorem
        is_meta_learning = bounds[_META_LEARNING].gap < bounds[_WHOLE_CLASSES].gap
        return "meta-learning" if is_meta_learning else "whole-class training"

    def __str__(self) -> str:
        from tabulate import tabulate

        from dcml import theory

        parameters = self.quantities
        task_size = theory.compute_task_size(parameters)
        entropy = theory.convert_noise_to_entropy(parameters.noise_rate, parameters.classes)
        relation = "below" if task_size < parameters.classes else "not below"
        rows = [
            (name, bound.gap, bound.error, "vacuous" if bound.vacuous else "")
            for name, bound in self.by_theorem.items()
        ]
        lines = [
            " ".join(f"{key}={value}" for key, value in parameters.to_flat_dict().items()),
            f"\n{parameters.noise_rate:.1%} noise is an annotation entropy of {entropy:.4f} nats/image.\n",
            tabulate(rows, ("theorem", "gap", "error at most", ""), floatfmt=".4f"),
            f"\nThe tighter bound is that of {self.tighter}.",
            "Corollary 2 favors meta-learning on large data sets if ways² × (shots + queries) is below the "
            f"class count: {task_size:,} is {relation} {parameters.classes:,}.",
        ]
        if not (parameters.meta_kl or parameters.task_kl):
            lines.append("With meta_kl=0 and task_kl=0, DCML's bounds are at their minimum.")
        return "\n".join(lines)


def bounds(
    quantities: Overrides = None, *, data: Location | None = None, out: Location | None = None
) -> Bounds:
    """Compute the bounds for the parameters in `quantities`.

    `data` is a directory or a table that supplies the image and class counts. `out` is a .png, .pdf or .svg
    file for a plot against the noise rate.
    """
    from dcml.theory import BoundParameters
    from pipeline.inputs.keys import OverrideParser

    values = OverrideParser(BoundParameters()).parse_values(quantities or {})
    counts = _count_images(Path(data).expanduser()) if data else {}
    parameters = BoundParameters().updated(counts | values)
    if out is not None:
        _plot_bounds(parameters, Path(out).expanduser())
    return Bounds(parameters)


def _compute_bounds(parameters: "BoundParameters") -> dict[str, Bound]:
    from dcml import theory

    gaps = {
        "DCML 1: a task": theory.compute_task_gap(parameters),
        "DCML 2: a subject": theory.compute_subject_gap(parameters),
        "DCML 3: the curriculum": theory.compute_curriculum_gap(parameters),
        _WHOLE_CLASSES: theory.compute_whole_class_gap(parameters),
        _META_LEARNING: theory.compute_meta_learning_gap(parameters),
    }
    by_theorem = {}
    for theorem, gap in gaps.items():
        error = parameters.error + gap
        by_theorem[theorem] = Bound(gap, error, error >= _get_max_loss(theorem, parameters))
    return by_theorem


def _get_max_loss(name: str, parameters: "BoundParameters") -> float:
    """Return the loss bound of the paper or theorem `name`. DCML's theorems assume losses up to 1."""
    return 1 if name.startswith("DCML") else parameters.loss_bound


def _count_images(data: Path) -> dict[str, int]:
    from dcml.data.custom.image_index import format_names
    from dcml.data.sources.custom import index_images
    from pipeline.log import logger

    try:
        index = index_images(data)
    except OSError as error:
        raise InputError(f"could not read {data}: {error}") from error
    for message in index.notices:
        logger.warning(message)
    if index.unusable:
        logger.warning("not counted: %s", format_names(index.unusable))
    return {"images": len(index.entries), "classes": len({entry.label for entry in index.entries})}


def _plot_bounds(parameters: "BoundParameters", path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--out must name a .png, .pdf or .svg file; got {path}")
    from dataclasses import replace

    from matplotlib.figure import Figure

    from dcml.storage import StorageDirectory
    from pipeline import plotting
    from pipeline.generated_files import write_generated_file

    noise_rates = [percent / 100 for percent in range(91)]
    bounds_by_rate = [
        _compute_bounds(replace(parameters, noise=rate, entropy="auto")) for rate in noise_rates
    ]
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, paper in zip(figure.subplots(1, 2), ("DCML", "MINO"), strict=True):
        theorems = [name for name in bounds_by_rate[0] if name.startswith(paper)]
        for theorem, color in zip(theorems, (plotting.BLUE, plotting.ORANGE, plotting.GREEN), strict=False):
            errors = [by_theorem[theorem].error for by_theorem in bounds_by_rate]
            axes.plot(noise_rates, errors, color=color, label=theorem)
        axes.axvline(parameters.noise_rate, color="black", linestyle=":", linewidth=1, label="Given noise")
        max_loss = _get_max_loss(paper, parameters)
        y_limit = axes.get_ylim()[1]
        if y_limit > max_loss:
            axes.axhspan(max_loss, y_limit, color="0.9", zorder=0, label="Vacuous")
        axes.set_ylim(0, y_limit)
        plotting.style_axes(axes, "", "Noise rate", "Upper bound on the expected error")
        axes.legend(framealpha=1, fontsize=9)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=150)
    write_generated_file(StorageDirectory(path.parent), path.name, buffer.getvalue())


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser, "quantity=value", "such as noise=0.4; all are printed")
    parser.add_argument("--data", metavar="DATA", help=f"images to count: {DATA_HELP}")
    parser.add_argument("--out", metavar="FILE.png", help="for a plot against the noise rate")


def run_command(arguments: Namespace) -> None:
    print(bounds(split_overrides(arguments.overrides), data=arguments.data, out=arguments.out))
