"""The evaluated methods of sweeps, and the paired difference between every two of them."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from dcml.training import files
from pipeline.store.records import RunRecord, SweepStore
from pipeline.store.rows import CHOSEN, Row, format_noise, get_column_name, get_results
from pipeline.store.statistics import Estimate, classify_gain, estimate_paired_difference
from search_spaces.space import SweepDefinition, format_values

COMPARISONS = "comparisons.parquet"
_NAME_KEYS = ("curriculum.policy", "learner.name", "model.backbone")  # whose value alone names an arm
_EPISODE_KEYS = (
    "task.ways",
    "task.least_ways",
    "task.shots",
    "task.queries",
    "eval.episodes",
    "eval.support_noise",
)
_SCHEMA = pa.schema(
    {
        "noise_ratio": pa.float64(),
        "method_a": pa.string(),
        "method_b": pa.string(),
        "difference": pa.float64(),
        "ci95": pa.float64(),
        "seed_count": pa.int64(),
    }
)


@dataclass(frozen=True, eq=False)
class Method:
    """An arm's best trial or a `reference`, at one ratio. `runs` has its tested runs, by seed."""

    name: str
    store: SweepStore
    noise_ratio: float
    task: dict[str, Any]  # an element of the sweep's `tasks`
    runs: dict[int, RunRecord]
    reference: str | None = None

    @property
    def noise_label(self) -> str:
        return format_noise(self.store.space, self.noise_ratio)

    @cached_property
    def test_accuracies(self) -> dict[int, float]:
        return get_results(self.runs, "test_accuracy")

    @property
    def test(self) -> Estimate:
        estimate = Estimate.from_values(list(self.test_accuracies.values()))
        assert estimate is not None
        return estimate

    @cached_property
    def test_protocol(self) -> dict[str, Any]:
        """What determines the test episodes. Format 1 has only a `digest` of the whole data set."""
        run = next(iter(self.runs.values()))
        stored = run.directory.read_json(files.DATA) if run.directory.has_file(files.DATA) else {}
        return {
            **{key: run.config_values[key] for key in _EPISODE_KEYS},
            **(run.get_result("test_fingerprint") or {}),
            "digest": stored.get("digests"),
        }

    def compute_mean_curve(self, column: str) -> dict[int, float]:
        """Return the mean over seeds of a `column` of metrics.parquet, by epoch, where it is not null."""
        values_by_epoch = defaultdict(list)
        for row in itertools.chain.from_iterable(run.metrics for run in self.runs.values()):
            if row.get(column) is not None:
                values_by_epoch[row["epoch"]].append(row[column])
        return {epoch: statistics.fmean(values) for epoch, values in sorted(values_by_epoch.items())}


class Comparison(NamedTuple):
    first: Method
    second: Method
    difference: Estimate  # of test accuracy, `first` minus `second`


def format_arm_name(space: SweepDefinition, arm: dict[str, Any]) -> str:
    """Return the name of `arm` as a method. With no grid it is the policy, or else the learner."""
    if not arm:
        base = space.base
        return base.curriculum.policy if base.curriculum.uses_proxies else base.learner.name
    (key, value), *other_items = arm.items()
    if key in _NAME_KEYS and not other_items and value not in space.settings.references:
        return str(value)
    return format_values({get_column_name(space, key): value for key, value in arm.items()})


def list_methods(store: SweepStore, rows: Iterable[Row]) -> list[Method]:
    """Return the tested methods in `rows`, which are those of `store`. Their names are unique at a ratio.

    A reference that differs between arms has its arm's name added, except in the arm of the base config.
    """
    space = store.space
    base_values = space.base.to_flat_dict()
    methods: list[Method] = []
    for ratio, ratio_rows in itertools.groupby(rows, lambda row: row.noise_ratio):
        arm_methods = []
        references = []
        for row in ratio_rows:
            task = space.get_task(row.arm)
            arm_name = format_arm_name(space, row.arm)
            arm_methods.append(Method(arm_name, store, ratio, task, row.runs[CHOSEN]))
            is_base = row.arm.items() <= base_values.items()
            for name in space.settings.references:
                is_shared = name in space.settings.reference_modes and space.arms_share_references
                if is_shared or is_base:
                    references.append(Method(name, store, ratio, task, row.runs[name], name))
                elif name in space.settings.reference_modes or not row.is_default:
                    references.append(
                        Method(f"{name} ({arm_name})", store, ratio, task, row.runs[name], name)
                    )
        methods += {method.name: method for method in arm_methods + references if method.runs}.values()
    return methods


def find_incomparability(first: Method, second: Method) -> str | None:
    """Return why the test accuracies of two methods from different sweeps cannot be paired, or None."""
    protocols = first.test_protocol, second.test_protocol

    def differs(key: str) -> bool:
        return bool(protocols[0][key] != protocols[1][key])

    if key := next(filter(differs, _EPISODE_KEYS), None):
        return f"their test episodes differ, as {key} is {protocols[0][key]} and {protocols[1][key]}"
    if any("examples" not in protocol for protocol in protocols):
        if differs("digest") or protocols[0].keys() != protocols[1].keys():
            return "their test episodes may differ, as release 0.1.0 read the data of at least one"
    elif differs("examples") or (differs("pixels") and not differs("image_size")):
        return "their test episodes differ, as their test classes have other images or labels"
    if first.noise_ratio != second.noise_ratio:
        return f"their noise ratios differ: {first.noise_ratio} and {second.noise_ratio}"
    if not first.runs.keys() & second.runs.keys():
        return f"they have no evaluation seed in common: {sorted(first.runs)} and {sorted(second.runs)}"
    return None


def compare_methods(methods: Sequence[Method]) -> Iterator[Comparison]:
    """Yield each pair of `methods` that has one ratio, the same test episodes and a seed in common."""
    for ratio in dict.fromkeys(method.noise_ratio for method in methods):
        ratio_methods = [method for method in methods if method.noise_ratio == ratio]
        for first, second in itertools.combinations(ratio_methods, 2):
            is_one_sweep = first.store is second.store
            if first.task != second.task if is_one_sweep else find_incomparability(first, second):
                continue
            if difference := estimate_paired_difference(first.test_accuracies, second.test_accuracies):
                yield Comparison(first, second, difference)


def build_comparisons_table(methods: Sequence[Method]) -> pa.Table:
    """Return the content of comparisons.parquet."""
    values = (
        (first.noise_ratio, first.name, second.name, difference.mean, difference.ci95, difference.seeds)
        for first, second, difference in compare_methods(methods)
    )
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, row, strict=True)) for row in values], _SCHEMA)


def build_comparison_cells(comparisons: Iterable[Comparison]) -> list[dict[str, str | None]]:
    """Return the rows of a printed table. `better` names a method if the interval excludes 0."""
    cells = []
    for first, second, difference in comparisons:
        verdicts = {"helps": first.name, "harms": second.name, "unclear": "unclear", None: None}
        cells.append(
            {
                "noise": first.noise_label,
                "a": first.name,
                "b": second.name,
                "test accuracy, a − b": f"{difference:+}",
                "better": verdicts[classify_gain(difference)],
            }
        )
    return cells
