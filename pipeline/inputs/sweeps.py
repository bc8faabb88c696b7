"""The definition of a sweep, from a built-in space or a YAML file, what that extends, and the overrides."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dcml import registry
from dcml.config import Config
from dcml.config.sections import CUSTOM
from dcml.errors import InputError
from dcml.location import Location
from dcml.specs import Choices, LearnerSpec, PolicySpec, Range
from pipeline.inputs.documents import read_mapping
from pipeline.inputs.keys import OverrideParser
from search_spaces.space import BUILT_IN, SweepDefinition, SweepSettings, supports_added_noise
from trainables.resources import Resources

_POLICY = registry.POLICIES.config_key


@dataclass(frozen=True)
class _Layer:
    """Fixed, searched and grid keys. `explicit_search_keys` are those that the user wrote under `search`."""

    values: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Range | Choices] = field(default_factory=dict)
    grid: dict[str, Choices] = field(default_factory=dict)
    explicit_search_keys: frozenset[str] = frozenset()

    @property
    def keys(self) -> set[str]:
        return {*self.values, *self.search, *self.grid}

    def apply_layer(self, top: "_Layer") -> "_Layer":
        """Return this layer with each key that `top` mentions replaced, so a value pins a searched key."""
        replaced = top.keys
        if "noise.entropy" in replaced:
            replaced.add("noise.ratio")
        if "noise.ratio" in replaced or not supports_added_noise(top.values):
            replaced.add("sweep.noise_ratios")
        if top.values.get("sweep.noise_ratios"):
            replaced.add("noise.ratio")

        def merge_keys(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in lower.items() if key not in replaced} | upper

        return _Layer(
            merge_keys(self.values, top.values),
            merge_keys(self.search, top.search),
            merge_keys(self.grid, top.grid),
            self.explicit_search_keys | top.explicit_search_keys,
        )


def load_space(source: Location, *overrides: Mapping[str, Any]) -> tuple[SweepDefinition, Resources]:
    """Load the named space or the YAML file `source`.

    Each of `overrides` may also have `grid` and `search`.
    """
    parser = OverrideParser(Config(), SweepSettings(), Resources())
    layer = _load_named_layer(str(source).lower(), parser) or _load_file_layer(source, parser)
    for document in overrides:
        layer = layer.apply_layer(_parse_layer(dict(document), parser, "the overrides"))
    if "noise.ratio" in layer.values and layer.values.get("sweep.noise_ratios"):
        raise InputError("give noise.ratio or sweep.noise_ratios, not both")
    layer = _apply_policy_specs(layer)

    def select_values(prefix: str) -> dict[str, Any]:
        return {key: run_values.pop(key) for key in list(run_values) if key.startswith(prefix)}

    run_values = dict(layer.values)
    settings = SweepSettings().updated(select_values(SweepSettings.prefix))
    resources = Resources().updated(select_values(Resources.prefix))
    try:
        base = Config().updated(run_values)
    except InputError:  # the fixed keys may need a varied key, as data.name=custom needs data.path
        domains = layer.grid | layer.search
        first_values = {key: d.low if isinstance(d, Range) else d[0] for key, d in domains.items()}
        base = Config().updated(run_values | first_values)
    search = dict(layer.search)
    limits = {"curriculum.proxy_epochs": base.epochs - 1}
    if "train.whole_class_epochs" not in layer.explicit_search_keys:
        limits["train.whole_class_epochs"] = base.train.epochs
    for key, limit in limits.items():  # so that a shorter run needs no new range
        if isinstance(domain := search.get(key), Range):
            search[key] = replace(domain, low=min(domain.low, limit), high=min(domain.high, limit))
    return SweepDefinition(base, settings, search, layer.grid, layer.explicit_search_keys), resources


def _apply_policy_specs(layer: _Layer) -> _Layer:
    """Add the ranges that the sweep's policies declare, and drop inherited ranges that none of them uses."""
    names = (layer.grid | layer.search).get(_POLICY) or (
        layer.values.get(_POLICY, Config().curriculum.policy),
    )
    specs = [registry.get_spec(registry.POLICIES, name, PolicySpec) for name in names]  # type: ignore[union-attr]
    unused_keys = set.intersection(*(set(spec.unused_keys) for spec in specs)) - layer.explicit_search_keys
    search = {key: domain for key, domain in layer.search.items() if key not in unused_keys}
    explicit_keys = {*layer.values, *layer.grid, *layer.explicit_search_keys}
    for spec in specs:
        search |= {key: domain for key, domain in spec.search.items() if key not in explicit_keys}
    return replace(layer, search=search)


def _load_named_layer(name: str, parser: OverrideParser) -> _Layer | None:
    """Return a built-in space, a learner's space, or a policy against the built-in policies; or None."""
    if name in BUILT_IN:
        return replace(_load_file_layer(BUILT_IN[name], parser), explicit_search_keys=frozenset())
    if name.endswith((".yaml", ".yml")):
        return None
    if registry.has_plugin(registry.LEARNERS, name):
        spec = registry.get_spec(registry.LEARNERS, name, LearnerSpec)
        values = parser.parse_values({"learner.name": name, **spec.overrides})
        return _load_parent_layer(spec.base_space, parser).apply_layer(_Layer(values, dict(spec.search)))
    if registry.has_plugin(registry.POLICIES, name):
        layer = _load_parent_layer("policies", parser)
        return layer.apply_layer(_Layer(grid={_POLICY: tuple(dict.fromkeys([*layer.grid[_POLICY], name]))}))
    return None


def _load_file_layer(source: Location, parser: OverrideParser) -> _Layer:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{source} is neither a file nor a built-in sweep ({_describe_names()})")
    document = read_mapping(path)
    parent = _extract_entry(document, "extends")
    layer = _parse_layer(document, parser, source)
    return layer if parent is None else _load_parent_layer(parent, parser).apply_layer(layer)


def _load_parent_layer(name: Any, parser: OverrideParser) -> _Layer:
    if isinstance(name, str) and (layer := _load_named_layer(name.lower(), parser)):
        return layer
    raise InputError(f"extends must name a built-in sweep ({_describe_names()}); got {reprlib.repr(name)}")


def _describe_names() -> str:
    return ", ".join(
        [*BUILT_IN, *registry.list_names(registry.LEARNERS), *registry.list_names(registry.POLICIES)]
    )


def _extract_entry(document: dict[Any, Any], key: str) -> Any:
    return next((document.pop(name) for name in document if str(name).lower() == key), None)


def _parse_layer(document: dict[Any, Any], parser: OverrideParser, source: object) -> _Layer:
    search = _parse_domains(_extract_entry(document, "search"), "search")
    grid = _parse_domains(_extract_entry(document, "grid"), "grid")
    values = parser.parse_values(document)
    varied_keys = {*search, *grid}
    if repeated := values.keys() & varied_keys:
        raise InputError(f"{repeated.pop()} is both fixed and varied in {source}")
    if "data.path" in varied_keys and "data.name" not in varied_keys:
        values.setdefault("data.name", CUSTOM)
    return _Layer(values, search, grid, frozenset(search))


def _parse_domains(tree: Any, section: str) -> dict[str, Any]:
    if not tree:
        return {}
    if not isinstance(tree, Mapping):
        raise InputError(f"{section} must map config keys to their values; got {reprlib.repr(tree)}")
    parser = OverrideParser(Config())
    entries = parser.flatten_keys(tree)
    return {key: _parse_domain(parser, key, entry, section == "search") for key, entry in entries.items()}


def _parse_domain(parser: OverrideParser, key: str, entry: Any, allows_range: bool) -> Range | Choices:
    if isinstance(entry, list) and entry:
        choices = [parser.parse_value(key, choice) for choice in entry]
        return tuple(choice for index, choice in enumerate(choices) if choice not in choices[:index])
    fields = {str(name).lower(): value for name, value in entry.items()} if isinstance(entry, Mapping) else {}
    if not (allows_range and {"low", "high"} <= fields.keys() <= {"low", "high", "log"}):
        range_form = ", or {low: …, high: …} and perhaps log: true" if allows_range else ""
        raise InputError(f"{key} must vary over a list of values{range_form}; got {reprlib.repr(entry)}")
    low = parser.parse_value(key, fields["low"])
    high = parser.parse_value(key, fields["high"])
    is_logarithmic = fields.get("log", False)
    if not (isinstance(low, int | float) and isinstance(high, int | float) and low <= high):
        raise InputError(f"the range of {key} needs two numbers, low and then high; got {low!r} and {high!r}")
    if not isinstance(is_logarithmic, bool) or (is_logarithmic and low <= 0):
        raise InputError(f"log for {key} must be true or false, and true needs low above 0")
    return Range(low, high, is_logarithmic)
