"""The definition of a sweep: a base config, the keys that vary, and the number of runs."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dcml import registry
from dcml.config import Config
from dcml.config.key_effects import list_effective_keys, select_reference_keys, select_task_keys
from dcml.errors import InputError
from dcml.schema import ConfigSection, choice_field, range_field
from dcml.specs import Choices, DatasetSpec, LearnerSpec, Range

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.rglob("*.yaml"))}
_METHOD_KEYS = ("learner.name", "curriculum.policy", "curriculum.mode")
_MAX_RATIOS, _MAX_SEEDS, _MAX_ARMS = 100, 100, 1000
_RACE_SEED_OFFSET = 1_000_000  # from the search's seed, so that more evaluation seeds never reach them
DEFAULT = "default"  # the reference that is an arm's config with no search; the others are curriculum modes
_REFERENCES = ("none", DEFAULT, "oracle")


@dataclass(frozen=True)
class SweepSettings(ConfigSection):
    prefix = "sweep."
    trials: int = range_field(12, 0, 100_000)
    noise_ratios: tuple[float, ...] = ()  # empty: noise.ratio alone
    seeds: int | tuple[int, ...] = 3
    references: tuple[str, ...] = ("none", DEFAULT)
    race_seeds: int = range_field(2, 0, _MAX_SEEDS)
    time_limit_minutes: float | None = range_field(None, 0, 1_000_000, above=True)
    early_stopping: str = choice_field("halving", "halving", "off")
    storage: str | None = None
    mlflow_uri: str | None = None
    optuna_uri: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("noise_ratios", "seeds", "references"):
            values = getattr(self, name)
            if isinstance(values, tuple) and len(set(values)) < len(values):
                raise InputError(f"sweep.{name} repeats a value: {list(values)}")
        if len(self.noise_ratios) > _MAX_RATIOS:
            raise InputError(
                f"sweep.noise_ratios may list {_MAX_RATIOS} ratios; got {len(self.noise_ratios)}"
            )
        count = self.seeds if isinstance(self.seeds, int) else len(self.seeds)
        if not 0 <= count <= _MAX_SEEDS:
            raise InputError(f"sweep.seeds must count or list from 0 to {_MAX_SEEDS} seeds; got {count}")
        if unknown := set(self.references) - set(_REFERENCES):
            raise InputError(f"sweep.references may hold {', '.join(_REFERENCES)}; got {unknown.pop()!r}")

    @property
    def reference_modes(self) -> list[str]:
        """The references that are values of `curriculum.mode`."""
        return [name for name in self.references if name != DEFAULT]


def is_in_domain(domain: Range | Choices, value: Any) -> bool:
    if isinstance(domain, Range):
        return isinstance(value, int | float) and domain.low <= value <= domain.high
    return value in domain


def list_values(domain: Range | Choices) -> Sequence[Any] | None:
    """Return every value of a finite `domain`, or None for a continuous one."""
    if not isinstance(domain, Range):
        return domain
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return range(domain.low, domain.high + 1)
    return (domain.low,) if domain.low == domain.high else None


@dataclass(frozen=True)
class SweepDefinition:
    """Optuna samples `search`. Each point of `grid` is an arm, with its own trials and best trial."""

    base: Config
    settings: SweepSettings
    search: Mapping[str, Range | Choices] = field(default_factory=dict)
    grid: Mapping[str, Choices] = field(default_factory=dict)
    # The searched keys that the user wrote, as opposed to those of a built-in space.
    explicit_search_keys: frozenset[str] = field(default=frozenset(), compare=False)
    # Whether each arm's first trial is its config with no search. In format 1 it was not.
    has_default_trials: bool = True

    def __post_init__(self) -> None:
        if "noise.ratio" in self.varied:
            raise InputError("each noise ratio has a study of its own: list them in sweep.noise_ratios")
        if both := self.search.keys() & self.grid.keys():
            raise InputError(f"{both.pop()} is under both search and grid")
        if (arms := math.prod(map(len, self.grid.values()))) > _MAX_ARMS:
            raise InputError(f"the grid has {arms:,} points, and the limit is {_MAX_ARMS:,}")
        if self.search and 0 < self.settings.trials < arms:
            raise InputError(f"sweep.trials={self.settings.trials} is fewer than the grid's {arms} points")
        if not self.trial_count and not self.seeds:
            raise InputError("sweep.trials=0 and sweep.seeds=0 leave nothing to run")
        if used := [seed for seed in self.seeds if seed in self._search_seeds]:
            raise InputError(f"sweep.seeds must differ from the search's seeds; both have {used[0]}")
        if used := [seed for seed in self.seeds if seed in self.race_seeds]:
            raise InputError(f"sweep.seeds must differ from the seeds of the race; both have {used[0]}")
        for seed in self.seeds:
            self.base.updated({"seed": seed})
        for config in self.edge_configs:
            for mode in self.settings.reference_modes:
                config.updated({"curriculum.mode": mode})

    @property
    def varied(self) -> dict[str, Range | Choices]:
        return {**self.grid, **self.search}

    @property
    def ratios(self) -> tuple[float, ...]:
        return self.settings.noise_ratios or (self.base.noise.ratio,)

    @property
    def seeds(self) -> tuple[int, ...]:
        """The evaluation seeds. A count in `sweep.seeds` means the integers after the search's seeds."""
        seeds = self.settings.seeds
        used = self._search_seeds
        first = 1 + (used[-1] if isinstance(used, range) else max(used))
        return tuple(range(first, first + seeds)) if isinstance(seeds, int) else seeds

    @property
    def race_seeds(self) -> list[int]:
        """The seeds on which the leading trials are validated again."""
        first = self.base.seed + _RACE_SEED_OFFSET
        return [(first + index) % 2**32 for index in range(self.settings.race_seeds)]

    @property
    def _search_seeds(self) -> Sequence[int]:
        seeds = self.varied.get("seed", (self.base.seed,))
        return range(int(seeds.low), int(seeds.high) + 1) if isinstance(seeds, Range) else seeds

    @cached_property
    def arms(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, point, strict=True)) for point in itertools.product(*self.grid.values())]

    @cached_property
    def default_points(self) -> list[dict[str, Any]]:
        """Each arm's values of the searched keys with no search, which may be outside the domains.

        A key whose domain has one value is not searched in effect, and has that value.
        """
        declared_defaults = {
            option.key: option.default
            for config in self.edge_configs
            for section in (config.learner, config.curriculum)
            for option in registry.list_options(section.group, section.method_name)
        }
        finite_values = {key: list_values(domain) or () for key, domain in self.search.items()}
        constants = {key: values[0] for key, values in finite_values.items() if len(values) == 1}
        points = []
        for arm in self.arms:
            values = declared_defaults | self.base.to_overrides()
            with suppress(InputError):  # every trial of such an arm fails by itself
                values |= self.base.updated(arm | constants).resolve_auto_values()
            values |= constants
            points.append({key: values[key] for key in self.search if key in values})
        return points

    def select_searchable_values(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values of `point` that are inside the domains of the varied keys."""
        domains = self.varied
        return {key: value for key, value in point.items() if is_in_domain(domains[key], value)}

    @property
    def is_searched(self) -> bool:
        """Whether an arm has several trials to choose from."""
        return self.trial_count > len(self.arms)

    @cached_property
    def tasks(self) -> list[dict[str, Any]]:
        """The distinct values of the grid's task keys. Trials are ranked only within one task."""
        keys = [key for key in select_task_keys(self.grid) if len(self.grid[key]) > 1]
        points = itertools.product(*(self.grid[key] for key in keys))
        return [dict(zip(keys, point, strict=True)) for point in points]

    def get_task(self, arm: Mapping[str, Any]) -> dict[str, Any]:
        """Return the element of `tasks` that `arm` has."""
        return {key: arm[key] for key in self.tasks[0]}

    @property
    def searched_task_keys(self) -> list[str]:
        """The task keys that differ between the trials of one arm. Only format 1 allowed any."""
        keys = select_task_keys(self.search) if self.trial_count else []
        return [key for key in keys if (values := list_values(self.search[key])) is None or len(values) > 1]

    @cached_property
    def search_point_count(self) -> int | None:
        """The number of distinct trials that one arm can have, or None if a searched key is continuous."""
        sizes = [len(list_values(domain) or ()) for domain in self.search.values()]
        return math.prod(sizes) or None

    @cached_property
    def trial_count(self) -> int:
        """Trials for each ratio: `sweep.trials`, or each point once if that suffices, and the default."""
        if self.settings.trials and not self.search:
            return len(self.arms)
        if self.search_point_count is None or self.settings.trials < self.search_point_count * len(self.arms):
            return self.settings.trials
        is_default_added = self.has_default_trials and any(
            len(self.select_searchable_values(point)) < len(self.search) for point in self.default_points
        )
        return (self.search_point_count + is_default_added) * len(self.arms)

    def select_reference_keys(self, keys: Iterable[str], learner_name: str | None = None) -> list[str]:
        """Return the `keys` that a reference run shares with a trial of `learner_name`."""
        spec = registry.get_spec(registry.LEARNERS, learner_name or self.base.learner.name, LearnerSpec)
        return select_reference_keys(keys, spec)

    def list_ineffective_keys(self) -> list[str]:
        """Return the `explicit_search_keys` that have no effect under any method or mode of the sweep."""
        choices = {
            key: domain
            for key, domain in self.varied.items()
            if key in _METHOD_KEYS and isinstance(domain, tuple)
        }
        first_config = self.edge_configs[0]
        effective_keys = set()
        for values in itertools.product(*choices.values()):
            with suppress(InputError):  # such a trial fails by itself
                effective_keys |= list_effective_keys(
                    first_config.updated(dict(zip(choices, values, strict=True)))
                )
        return [key for key in self.search if key in self.explicit_search_keys - effective_keys]

    @property
    def arms_share_references(self) -> bool:
        return not self.select_reference_keys(self.varied if self.trial_count else self.grid)

    @property
    def study_count(self) -> int:
        """The number of best trials to find: one for each ratio and arm."""
        return len(self.ratios) * len(self.arms)

    @property
    def evaluation_run_count(self) -> int:
        """The maximum number of confirmation and reference runs."""
        reference_set_count = len(self.ratios) if self.arms_share_references else self.study_count
        references = len(self.settings.reference_modes) * reference_set_count
        if DEFAULT in self.settings.references and self.is_searched:
            references += self.study_count
        return len(self.seeds) * (self.study_count + references)

    @property
    def run_count(self) -> int:
        """The maximum number of trials and evaluation runs. It excludes the race."""
        return self.trial_count * len(self.ratios) + self.evaluation_run_count

    @cached_property
    def edge_configs(self) -> tuple[Config, ...]:
        """A config for each ratio, choice and end of a range, with the other keys at their first values."""
        edges = {
            key: (domain.low, domain.high) if isinstance(domain, Range) else domain
            for key, domain in self.varied.items()
        }
        edges["noise.ratio"] = self.ratios
        first = {key: values[0] for key, values in edges.items()}
        return tuple(self.base.updated(first | {key: value}) for key in edges for value in edges[key])


def supports_added_noise(values: Mapping[str, Any]) -> bool:
    """Return whether a space's default noise ratios apply to the data set in the config `values`."""
    spec = registry.get_spec(registry.SOURCES, values.get("data.name", Config().data.name), DatasetSpec)
    return values.get("noise.kind") != "none" and spec.has_true_labels and not spec.has_real_noise


def format_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
