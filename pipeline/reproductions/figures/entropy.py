"""MINO's comparison of whole-class training (WCT) with meta-learning, against the annotation entropy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pipeline import plotting
from pipeline.plotting import Rows, filter_rows, get_column, get_dataset_title, style_axes, summarize_seeds
from pipeline.reproductions.plan import NO_CURRICULUM, NO_SEARCH, Reproduction, get_episodic_keys
from pipeline.reproductions.settings import is_learner
from search_spaces.space import SweepDefinition

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pipeline.store.summary import Summary

_COLOURS = {"wct": plotting.GREY, "maml": plotting.BLUE, "anil": plotting.ORANGE}
_DEFAULTS = {"data.name": "omniglot", "sweep.noise_ratios": [0, 0.15, 0.3], "noise.spread": "even"}


class EntropyComparison(Reproduction):
    """An added method is the MAML line with another learner, or with the curricula under a policy."""

    compared_keys = (
        *("learner.name", "curriculum.mode", "train.whole_class_epochs"),
        *("noise.kind", "noise.entropy"),
    )

    @property
    def _added_methods(self) -> list[str]:
        return self.list_added_methods(included=_COLOURS, reserved=())

    def create_spaces(self) -> dict[str, SweepDefinition]:
        spaces = {}
        for name in _COLOURS:
            fixed = {**NO_SEARCH, **NO_CURRICULUM, "learner.name": name, **get_episodic_keys(name)}
            spaces[name] = self.create_space(_DEFAULTS, fixed)
        for method in self._added_methods:
            spaces[method] = self.create_variant_space(
                method, _DEFAULTS | NO_CURRICULUM, {"learner.name": "maml"}, is_episodic=True
            )
        return spaces

    def build_tables(self, summaries: Mapping[str, "Summary"]) -> dict[str, Rows]:
        from dcml.theory import convert_noise_to_entropy

        # An added method may train on a subset of the classes, or on clusters.
        class_counts = {
            row.noise_ratio: next(iter(row.runs["chosen"].values())).metrics[0]["classes"]
            for row in summaries["maml"].rows
        }
        rows = []
        for method, summary in summaries.items():
            for row in sorted(summary.rows, key=lambda row: row.noise_ratio):
                runs = row.runs["chosen"].values()
                rows.append(
                    {
                        "method": method,
                        "noise_ratio": row.noise_ratio,
                        "entropy": convert_noise_to_entropy(row.noise_ratio, class_counts[row.noise_ratio]),
                        **summarize_seeds("test_accuracy", (run.get_result("test_accuracy") for run in runs)),
                    }
                )
        return {"": rows}

    def draw_panels(self, figure: "Figure", tables: Mapping[str, Rows]) -> str:
        lines = {method: (method.upper(), colour) for method, colour in _COLOURS.items()}
        for index, method in enumerate(self._added_methods):
            label = method if is_learner(method) else f"MAML, curricula under policy {method}"
            lines[method] = (label, plotting.get_added_line_colour(index))
        axes = figure.subplots()
        for method, (label, colour) in lines.items():
            rows = filter_rows(tables[""], method=method)
            ratios, means, intervals = (get_column(rows, k) for k in ("noise_ratio", "test_accuracy", "ci95"))
            axes.errorbar(ratios, means, intervals, fmt="-o", color=colour, label=label, capsize=3)
        tick_rows = filter_rows(tables[""], method="maml")
        axes.set_xticks(
            get_column(tick_rows, "noise_ratio"),
            [f"{row['noise_ratio']:.0%}\n{row['entropy']:.2f} nats" for row in tick_rows],
        )
        config = self.spaces["wct"].base
        title = f"{get_dataset_title(config.data.name)}, {config.task.title}"
        style_axes(axes, title, "Noisy training labels, and annotation entropy per image", "Test accuracy")
        axes.legend(frameon=False)
        return (
            "WCT, MAML and ANIL have no curriculum; MAML and ANIL have no supervised pretraining. "
            f"The appendix gives no numbers.{self.describe_searches(self._added_methods)}"
        )
