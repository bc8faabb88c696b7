"""What a plug-in declares about itself, beside its code. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from dcml.schema import Auto, choice_field, range_field

if TYPE_CHECKING:
    from dcml.config import Config

MAX_WAYS = 100


@dataclass(frozen=True)
class Range:
    """A search range, which is of integers if `low` and `high` are. `log` samples it logarithmically."""

    low: float
    high: float
    log: bool = False


Choices = tuple[Any, ...]
SearchDomains = Mapping[str, Range | Choices]  # by dotted config key


@dataclass(frozen=True)
class LearnerSpec:
    """A learner's training regime, and its sweep.

    `labels` is what it trains on: the `given` labels, `none`, or clusters of its own features. The two
    fractions are of the epochs, and are what `train.whole_class_epochs=auto` and
    `curriculum.proxy_epochs=auto` mean. `dcml sweep NAME` extends the built-in space `base_space` with the
    fixed `overrides` and the ranges in `search`.
    """

    labels: Literal["given", "none", "clustered once", "clustered each epoch"] = "given"
    pretraining_fraction: float = 0.75
    warmup_fraction: float = 0.125
    default_clustering: str = "kmeans"
    prefers_dynamic_head: bool = False
    base_space: str = "rival"
    overrides: Mapping[str, Any] = field(default_factory=dict)
    search: SearchDomains = field(default_factory=dict)


@dataclass(frozen=True)
class PolicySpec:
    """`search` is added to every sweep of the policy.

    `unused_keys` are `curriculum.*` keys that it ignores. If it `assumes_known_ratio`, a search of λ also
    tries `1 - noise.ratio`.
    """

    search: SearchDomains = field(default_factory=dict)
    unused_keys: tuple[str, ...] = ()
    assumes_known_ratio: bool = False


@dataclass(frozen=True)
class DatasetSpec:
    """Properties of a data source.

    `has_real_noise`: its labels have errors, so no noise may be added. `has_true_labels`: its true training
    labels are known. `is_mirror_invariant`: mirroring an image never changes its class.
    """

    has_real_noise: bool = False
    has_true_labels: bool = True
    is_mirror_invariant: bool = False


@dataclass(frozen=True)
class MethodOptions:
    """The base of every merged `Options` class. An `Options` class may override these hooks."""

    def check_config(self, config: "Config") -> None:
        """Raise InputError if the options do not suit the rest of `config`."""

    def get_evaluation_overrides(self, config: "Config", way_count: int) -> dict[str, Any]:
        """Return the keys to set when a model trained under `config` is evaluated with `way_count` ways."""
        return {}


@dataclass(frozen=True)
class ClusteringOptions:
    """The further options of every learner that is given no labels."""

    clustering: str = choice_field("auto", "auto", "kmeans", "dbscan")
    clusters: int = range_field(1000, MAX_WAYS, 50_000)
    eps: float | Auto = range_field("auto", 0, 2, above=True)
    min_samples: int = range_field(3, 2, 1000)
    whiten: str = choice_field("on", "on", "off")
