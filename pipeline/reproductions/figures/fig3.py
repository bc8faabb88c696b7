"""Fig. 3. Left: test accuracy against symmetric noise. Right: each curriculum alone, on real noise."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline import plotting
from pipeline.plotting import Rows, filter_rows, get_column, get_dataset_title, style_axes, summarize_seeds
from pipeline.reproductions.lines import Line, create_added_lines
from pipeline.reproductions.plan import (
    NO_CURRICULUM,
    NO_PRETRAINING,
    NO_SEARCH,
    Reproduction,
    get_episodic_keys,
)
from pipeline.reproductions.settings import REAL_NOISE_DATASETS, is_learner
from search_spaces.space import SweepDefinition

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pipeline.store.rows import Row
    from pipeline.store.summary import Summary

_LINES = {
    "oracle": Line("ours", "oracle", "Oracle: clean labels only", plotting.GREEN),
    "ours": Line("ours", "chosen", "Pretraining, our policy", plotting.BLUE),
    "none": Line("ours", "none", "Pretraining, no curriculum", plotting.SKY),
    "paper": Line("paper", "chosen", "Episodes only, the paper's policy", plotting.ORANGE),
    "plain": Line("plain", "chosen", "Episodes only, no curriculum", plotting.GREY),
}
_MODE_STYLES = {  # the label and the colour in the right panel
    "none": ("None", plotting.GREY),
    "ccl": ("C-CL", plotting.ORANGE),
    "ecl": ("E-CL", plotting.SKY),
    "dcml": ("DCML", plotting.BLUE),
}
_MANUAL_DATASETS = tuple(name for name in REAL_NOISE_DATASETS if name != "cifar100n")  # never downloaded
# Fig. 3 gives no numbers. These are Table 1's ratio and accuracies, for symmetric noise at 5 ways and 1 shot.
_PUBLISHED_RESULTS = {
    "mini_imagenet": (0.456, {"plain": 0.3754, "paper": 0.4627}),
    "fc100": (0.43, {"plain": 0.3428, "paper": 0.4822}),
    "omniglot": (0.38, {"plain": 0.9166, "paper": 0.9543}),
}
_PUBLISHED_NAMES = {"plain": "MAML", "paper": "DCML"}


def _format_label(method: str) -> str:
    if not is_learner(method):
        return f"Pretraining, policy {method}"
    return f"Episodes only, {method}" if get_episodic_keys(method) else method


class Figure3(Reproduction):
    """An added method is a further line in the left panel, with as many trials as the others."""

    compared_keys = ("curriculum.mode", "curriculum.policy", "noise.kind", "sweep.references")

    @property
    def _added_methods(self) -> list[str]:
        return self.list_added_methods(included=("ours", "paper"), reserved=(*_LINES, *REAL_NOISE_DATASETS))

    @property
    def _lines(self) -> dict[str, Line]:
        return create_added_lines(self._added_methods, _format_label) | _LINES

    def create_spaces(self) -> dict[str, SweepDefinition]:
        defaults = {
            "data.name": "mini_imagenet" if self.has_local_dataset("mini_imagenet") else "omniglot",
            "sweep.noise_ratios": [0.1, 0.2, 0.3, 0.4, 0.5],
        }
        real_noise_datasets = self.settings.real_noise
        if real_noise_datasets is None:
            real_noise_datasets = ("cifar100n", *filter(self.has_local_dataset, _MANUAL_DATASETS))
        modes = {"grid": {"curriculum.mode": ["ccl", "ecl", "dcml"]}, "sweep.references": ["none"]}
        spaces = {"ours": self.create_space(defaults, {"sweep.references": ["none", "oracle"]})}
        for data_name in real_noise_datasets:
            spaces[data_name] = self.create_space(
                {"task.shots": 5, "learner.defence": "off"},
                NO_SEARCH | modes | {"data.name": data_name, "noise.ratio": 0},
            )
        spaces["paper"] = self.create_method_space("paper", defaults, {})
        spaces["plain"] = self.create_space(defaults, NO_PRETRAINING | NO_SEARCH | NO_CURRICULUM)
        for method in self._added_methods:
            spaces[method] = self.create_method_space(method, defaults, {})
        return spaces

    def build_tables(self, summaries: Mapping[str, "Summary"]) -> dict[str, Rows]:
        def create_row(panel: str, method: str, series: str, row: "Row", run_group: str) -> dict[str, Any]:
            config = self.spaces[series].base
            runs = row.runs[run_group].values()
            return {
                "panel": panel,
                "data": config.data.name,
                "shots": config.task.shots,
                "method": method,
                "source": "measured",
                "noise_ratio": row.noise_ratio if panel == "left" else None,
                **summarize_seeds("test_accuracy", (run.get_result("test_accuracy") for run in runs)),
            }

        rows = [
            create_row("left", method, line.series, row, line.run_group)
            for method, line in self._lines.items()
            for row in sorted(summaries[line.series].rows, key=lambda row: row.noise_ratio)
        ]
        config = self.spaces["ours"].base
        if config.data.name in _PUBLISHED_RESULTS and (config.task.ways, config.task.shots) == (5, 1):
            ratio, accuracies = _PUBLISHED_RESULTS[config.data.name]
            published = rows[0] | {"source": "printed", "noise_ratio": ratio, "ci95": None, "seeds": 3}
            for method, accuracy in accuracies.items():
                rows.append(published | {"method": method, "test_accuracy": accuracy})
        for data_name in summaries:
            if data_name in REAL_NOISE_DATASETS:
                arms = summaries[data_name].rows
                rows.append(create_row("right", "none", data_name, arms[0], "none"))
                for arm in arms:
                    rows.append(
                        create_row("right", str(arm.arm["curriculum.mode"]), data_name, arm, "chosen")
                    )
        return {"": rows}

    def draw_panels(self, figure: "Figure", tables: Mapping[str, Rows]) -> str:
        left_rows = filter_rows(tables[""], panel="left")
        right_rows = filter_rows(tables[""], panel="right")
        if right_rows:
            left_axes, right_axes = figure.subplots(1, 2, width_ratios=[3, 2])
            self._draw_right_panel(right_axes, right_rows)
        else:
            left_axes = figure.subplots()
        self._draw_left_panel(left_axes, left_rows)
        notes = ["On the left, each policy has its thresholds searched for each ratio."]
        if (data_name := left_rows[0]["data"]) != "mini_imagenet":
            notes.append(f"The paper has miniImageNet on the left; this is {get_dataset_title(data_name)}.")
        absent_datasets = [name for name in ("cifar100n", *_MANUAL_DATASETS) if name not in self.spaces]
        if absent_datasets:
            notes.append(f"Its right panel also has {' and '.join(map(get_dataset_title, absent_datasets))}.")
        if filter_rows(left_rows, source="printed"):
            notes.append("Stars are its Table 1 (transductive, 40,000 steps); its Fig. 3 gives no numbers.")
        return " ".join(notes)

    def _draw_left_panel(self, axes: "Axes", rows: Rows) -> None:
        for method, line in self._lines.items():
            points = filter_rows(rows, method=method, source="measured")
            ratios = get_column(points, "noise_ratio")
            axes.errorbar(
                ratios,
                get_column(points, "test_accuracy"),
                get_column(points, "ci95"),
                fmt="--" if method == "oracle" else "-o",
                color=line.colour,
                label=line.label,
                markersize=4,
                capsize=3,
            )
        for row in filter_rows(rows, source="printed"):
            axes.plot(
                row["noise_ratio"],
                row["test_accuracy"],
                "*",
                markersize=12,
                color=_LINES[row["method"]].colour,
                markeredgecolor="black",
                markeredgewidth=0.5,
                label=f"{_PUBLISHED_NAMES[row['method']]}, as published",
            )
        means = [row["test_accuracy"] for row in rows if row["test_accuracy"] is not None]
        span = max(max(means) - min(means), 0.01)  # of the means alone: a wide interval must not rescale them
        axes.set_ylim(min(means) - span / 4, max(means) + span / 8)
        axes.set_xticks(ratios, [f"{ratio:.0%}" for ratio in ratios])
        title = f"{get_dataset_title(rows[0]['data'])}, {self.spaces['ours'].base.task.title}"
        style_axes(axes, title, "Noisy training labels (symmetric)", "Test accuracy")
        axes.legend(fontsize=8, frameon=False, loc="lower left")

    def _draw_right_panel(self, axes: "Axes", rows: Rows) -> None:
        """Draw points, because bars would have to start at zero and would hide the differences."""
        datasets = list(dict.fromkeys(row["data"] for row in rows))
        for mode_index, (mode, (label, colour)) in enumerate(_MODE_STYLES.items()):
            points = filter_rows(rows, method=mode)
            positions = [index + (mode_index - 1.5) / 5 for index in range(len(datasets))]
            means = get_column(points, "test_accuracy")
            intervals = get_column(points, "ci95")
            axes.errorbar(
                positions, means, intervals, fmt="o", color=colour, label=label, markersize=8, capsize=4
            )
        axes.set_xticks(range(len(datasets)), list(map(get_dataset_title, datasets)))
        axes.set_xlim(-0.5, len(datasets) - 0.5)
        axes.margins(y=0.2)
        style_axes(axes, f"Real noise, {self.spaces[datasets[0]].base.task.title}", "", "Test accuracy")
        axes.legend(fontsize=8, frameon=False, ncols=4, loc="lower center")
