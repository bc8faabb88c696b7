"""A sweep definition in the format of sweep.json."""

import json
from dataclasses import asdict, replace
from typing import Any

from dcml.config import MACHINE_KEYS, Config
from dcml.errors import InputError
from dcml.redaction import redact_credentials
from dcml.schema import check_config_unchanged
from dcml.specs import Range
from search_spaces.space import SweepDefinition, SweepSettings

_URI_KEYS = ("sweep.storage", "sweep.mlflow_uri", "sweep.optuna_uri")
_BUDGET_KEYS = (
    "sweep.trials",
    "sweep.seeds",
    "sweep.references",
    "sweep.race_seeds",
    "sweep.time_limit_minutes",
)
_CHANGEABLE_KEYS = (*MACHINE_KEYS, *_URI_KEYS, *_BUDGET_KEYS)


def to_json(space: SweepDefinition) -> dict[str, Any]:
    """Return the content of sweep.json for `space`, without credentials."""
    settings = {
        key: redact_credentials(value) if key in _URI_KEYS and value else value
        for key, value in space.settings.to_flat_dict().items()
    }
    return {
        "config": space.base.to_overrides(),
        "settings": settings | {"sweep.noise_ratios": space.ratios},
        "search": {
            key: asdict(domain) if isinstance(domain, Range) else domain
            for key, domain in space.search.items()
        },
        "grid": dict(space.grid),
        "has_default_trials": space.has_default_trials,
    }


def from_json(stored: dict[str, Any]) -> SweepDefinition:
    """Return the definition in the `stored` content. Its plug-ins need not be loaded."""

    def convert_lists(values: dict[str, Any]) -> dict[str, Any]:
        return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

    search = {
        key: Range(**domain) if isinstance(domain, dict) else domain
        for key, domain in convert_lists(stored["search"]).items()
    }
    settings = SweepSettings(race_seeds=0).updated(convert_lists(stored["settings"]))
    return SweepDefinition(
        Config.from_stored(stored["config"]),
        settings,
        search,
        convert_lists(stored["grid"]),
        has_default_trials=stored.get("has_default_trials", False),
    )


def keep_format_1_rules(requested: SweepDefinition) -> SweepDefinition:
    """Return `requested` with no default trial, race or `default` reference, so its best trials stand."""
    references = tuple(requested.settings.reference_modes)
    settings = replace(requested.settings, race_seeds=0, references=references)
    return replace(requested, settings=settings, has_default_trials=False)


def check_definition_unchanged(
    stored: SweepDefinition, requested: SweepDefinition, directory: object
) -> None:
    """Raise InputError unless `requested` can resume the sweep `stored` in `directory`.

    It may have more trials, other seeds, references or time limit, and other hardware.
    """

    def flatten_definition(space: SweepDefinition) -> dict[str, Any]:
        content = json.loads(json.dumps(to_json(space)))
        varied = {
            "the grid's order": list(space.grid),
            "noise.ratio": None,
            **content["search"],
            **content["grid"],
        }
        config: dict[str, Any] = {}  # with the options of every method that the sweep runs
        for edge_config in space.edge_configs:
            config |= edge_config.to_flat_dict()
        return dict(config | content["settings"] | varied)

    varied_keys = stored.varied.keys() | requested.varied.keys()  # trials store their values of these
    check_config_unchanged(
        flatten_definition(stored),
        flatten_definition(requested),
        directory,
        set(_CHANGEABLE_KEYS) - varied_keys,
    )
    if requested.trial_count < stored.trial_count:
        raise InputError(
            f"{directory} holds a sweep of {stored.trial_count} trials: sweep.trials may grow, but not shrink"
        )
