"""The base class of reproductions, which plans the sweeps of a figure."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from dcml import registry
from dcml.config import Config
from dcml.config.sections import CUSTOM
from dcml.errors import InputError
from dcml.specs import LearnerSpec, PolicySpec, Range, SearchDomains
from pipeline.inputs.keys import OverrideParser
from pipeline.inputs.sweeps import load_space
from pipeline.plotting import Rows
from pipeline.reproductions import figures
from pipeline.reproductions.budgets import BUDGETS, LAPTOP_IMAGE_SIZE
from pipeline.reproductions.settings import OURS, ReproduceSettings, is_learner
from search_spaces.space import SweepDefinition, SweepSettings
from trainables.resources import Resources

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pipeline.store.summary import Summary

Overrides = Mapping[str, Any]  # values by dotted config key
NAMES = tuple(module.name for module in pkgutil.iter_modules(figures.__path__))
NO_PRETRAINING = {"train.whole_class_epochs": 0}
NO_CURRICULUM = {"curriculum.mode": "none"}
NO_SEARCH = {"sweep.trials": 0}


def get_episodic_keys(learner_name: str) -> dict[str, Any]:
    """Return the keys that turn supervised pretraining off, or none if the learner has no episodes."""
    spec = registry.get_spec(registry.LEARNERS, learner_name, LearnerSpec)
    return {} if spec.pretraining_fraction == 1 else NO_PRETRAINING


def _get_declared_ranges(method: str) -> SearchDomains:
    if is_learner(method):
        return registry.get_spec(registry.LEARNERS, method, LearnerSpec).search
    return registry.get_spec(registry.POLICIES, method, PolicySpec).search


class Reproduction(ABC):
    """The figure `name` under a `budget` and the user's `overrides`. `spaces` has its sweeps, by series."""

    compared_keys: ClassVar[tuple[str, ...]]  # they distinguish the series, so they cannot be overridden
    is_long_running: ClassVar[bool] = False  # whether it may take over two hours on a laptop

    def __init__(self, name: str, budget: str, overrides: Overrides) -> None:
        self.name = name
        self.budget = budget
        parser = OverrideParser(Config(), SweepSettings(), Resources(), ReproduceSettings())
        values = parser.parse_values(overrides)
        if conflicting_keys := [key for key in values if key in self.compared_keys]:
            raise InputError(f"{name} compares values of {conflicting_keys[0]}, so that cannot be set")
        if values.get("sweep.time_limit_minutes"):
            raise InputError(
                f"{name} gives each method the same trials, so sweep.time_limit_minutes cannot be set"
            )
        setting_keys = ReproduceSettings().to_flat_dict().keys() & values.keys()
        self.settings = ReproduceSettings().updated({key: values.pop(key) for key in setting_keys})
        self.overrides = values
        self._budget_keys = parser.parse_values(BUDGETS[budget])
        _, self.resources = load_space("dcml", self._budget_keys, values)
        self.spaces = self.create_spaces()
        if not all(space.seeds for space in self.spaces.values()):
            raise InputError(f"{name} shows runs on evaluation seeds, so sweep.seeds cannot be 0")

    @abstractmethod
    def create_spaces(self) -> dict[str, SweepDefinition]:
        """Return the sweeps to run by series name, the longest first."""

    @abstractmethod
    def build_tables(self, summaries: Mapping[str, "Summary"]) -> dict[str, Rows]:
        """Return the tables by file name suffix ("" for the main one), from each series' summary."""

    @abstractmethod
    def draw_panels(self, figure: "Figure", tables: Mapping[str, Rows]) -> str:
        """Draw `tables` in the empty `figure`, and return the figure-specific part of the caption."""

    def list_added_methods(self, included: Collection[str], reserved: Collection[str]) -> list[str]:
        """Return `reproduce.methods` without the `included` methods, which the figure always shows.

        `reserved` has the names of the figure's other lines and series.
        """
        methods = [method for method in dict.fromkeys(self.settings.methods) if method not in included]
        for method in methods:
            if method in reserved:
                raise InputError(f"{self.name} already has a series named {method!r}: rename the plug-in")
        return methods

    def create_space(self, defaults: Overrides, fixed: Overrides, source: str = "dcml") -> SweepDefinition:
        """Return the named space `source` with the budget, `defaults`, the overrides and `fixed`, in order.

        A policy in `fixed` has its declared ranges searched, except for keys that the budget or user sets.
        """
        budget = dict(self._budget_keys)
        data_name = {**defaults, **self.overrides, **fixed}["data.name"]
        if self.budget == "laptop":
            image_size = registry.load_module(registry.SOURCES, data_name).IMAGE_SIZE
            if image_size > LAPTOP_IMAGE_SIZE:
                budget["data.image_size"] = LAPTOP_IMAGE_SIZE
        if fixed.get("sweep.trials") != 0:
            budget.pop("curriculum.proxy_epochs", None)  # it is searched
        overrides = dict(self.overrides)
        if data_name != CUSTOM:
            overrides.pop("data.path", None)
        elif "sweep.noise_ratios" in defaults and "noise.ratio" not in overrides:
            # Custom data gets added noise only on request, so request the figure's.
            overrides.setdefault("sweep.noise_ratios", defaults["sweep.noise_ratios"])
        policy = fixed.get("curriculum.policy")
        ranges = {
            key: asdict(domain) if isinstance(domain, Range) else list(domain)
            for key, domain in (_get_declared_ranges(policy) if policy else {}).items()
            if key not in budget
        }
        layers: tuple[Overrides, ...] = (
            {"sweep.references": []},
            budget,
            defaults,
            {"search": ranges},
            overrides,
            fixed,
        )
        return load_space(source, *layers)[0]

    def create_method_space(self, method: str, defaults: Overrides, fixed: Overrides) -> SweepDefinition:
        """Return the full search of `method`. Learners and `paper` have no pretraining, as published."""
        if is_learner(method):
            defaults = {**get_episodic_keys(method), "learner.defence": "off", **defaults}
            return self.create_space(defaults, {"learner.name": method, **fixed}, method)
        if method == OURS:
            return self.create_space(defaults, fixed)
        schedule = NO_PRETRAINING if method == "paper" else {}
        return self.create_space(defaults, {**schedule, "curriculum.policy": method, **fixed})

    def create_variant_space(
        self, method: str, defaults: Overrides, fixed: Overrides, *, is_episodic: bool = False
    ) -> SweepDefinition:
        """Return an unsearched series with `method` as its learner, or as the policy of both curricula.

        Only the ranges that `method` declares are searched. `is_episodic` turns pretraining off by default.
        """
        if is_learner(method):
            schedule = get_episodic_keys(method) if is_episodic else {}
            space = self.create_space(
                {**schedule, **defaults}, {**fixed, **NO_SEARCH, "learner.name": method}, method
            )
        else:
            method = Config().curriculum.policy if method == OURS else method
            schedule = NO_PRETRAINING if is_episodic else {}
            space = self.create_space(
                {**schedule, **defaults, "curriculum.mode": "dcml"},
                {**fixed, **NO_SEARCH, "curriculum.policy": method},
            )
            if not space.base.curriculum.uses_proxies:
                raise InputError(
                    f"the policy {method} in reproduce.methods has no effect with "
                    f"curriculum.mode={space.base.curriculum.mode}"
                )
        search = {key: domain for key, domain in space.search.items() if key in _get_declared_ranges(method)}
        trial_count = (self._budget_keys | self.overrides)["sweep.trials"] if search else 0
        return replace(space, search=search, settings=replace(space.settings, trials=trial_count))

    def describe_searches(self, methods: Iterable[str]) -> str:
        """Return caption sentences, each after a space, for those of the added `methods` that have trials."""
        return "".join(
            f" {method} has {', '.join(space.search)} searched in {space.trial_count} trials."
            for method in methods
            if (space := self.spaces[method]).trial_count
        )

    def has_local_dataset(self, data_name: str) -> bool:
        """Return whether a manually downloaded data set is in `data.root`, even if it is corrupt."""
        from dcml.data.cache import get_data_root

        root = get_data_root(Config().updated({"data.root": self.overrides.get("data.root")}).data)
        source = registry.load_module(registry.SOURCES, data_name)
        try:
            return bool((root / source.DIRECTORY_NAME).exists() or source.files(root))
        except InputError:
            return False


def load_plan(name: str, budget: str, overrides: Overrides) -> Reproduction:
    """Return the reproduction that the module `name` in `figures` defines. Bad input raises InputError."""
    name = name.strip().lower()
    budget = budget.strip().lower()
    if name not in NAMES:
        raise InputError(f"there is no reproduction called {name}; there are {', '.join(NAMES)}")
    if budget not in BUDGETS:
        raise InputError(f"--budget must be one of {', '.join(BUDGETS)}; got {budget!r}")
    module = import_module(f"{figures.__name__}.{name}")
    (plan_class,) = (
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Reproduction) and value.__module__ == module.__name__
    )
    return plan_class(name, budget, overrides)
