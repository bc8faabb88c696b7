"""Samples each trial's values with Optuna."""

import math
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from dcml import registry
from dcml.seeding import create_rng
from dcml.specs import Choices, PolicySpec, Range, SearchDomains
from search_spaces.space import SweepDefinition, list_values

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_LAMBDA = "curriculum.lambda"
_SOBOL_TRIAL_COUNT = 8  # after them, every second trial is from TPE
_MAX_RESAMPLES = 30  # random samples after a repeated point, before the points are enumerated


def create_distribution(domain: Range | Choices) -> BaseDistribution:
    """Return the Optuna distribution of the range or choices `domain`."""
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return IntDistribution(domain.low, domain.high, log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def compute_sobol_point(domains: SearchDomains, seed: int, index: int) -> dict[str, Any]:
    """Return the point `index` of a scrambled Sobol sequence, whose every prefix covers `domains` evenly."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(len(domains), seed=seed)
    if index:
        sequence.fast_forward(index)
    positions = sequence.random(1)[0].tolist()
    return {key: _decode_position(domains[key], each) for key, each in zip(domains, positions, strict=True)}


def _decode_position(domain: Range | Choices, position: float) -> Any:
    """Return the value of `domain` at the quantile `position`, which is below 1."""
    if not isinstance(domain, Range):
        return domain[int(position * len(domain))]
    is_integer = isinstance(domain.low, int) and isinstance(domain.high, int)
    low = domain.low
    high = domain.high + is_integer
    value = low * (high / low) ** position if domain.log else low + position * (high - low)
    return min(math.floor(value) if is_integer else value, domain.high)


def _list_initial_points(space: SweepDefinition, ratio: float, arm_index: int) -> list[dict[str, Any]]:
    """Return the default and, if the policy assumes a known ratio, the default with the λ of `ratio`."""
    points = [space.default_points[arm_index]] if space.has_default_trials else []
    policy_name = space.arms[arm_index].get("curriculum.policy", space.base.curriculum.policy)
    spec = registry.get_spec(registry.POLICIES, policy_name, PolicySpec)
    if points and ratio and spec.assumes_known_ratio and _LAMBDA in space.search:
        points.append(points[0] | space.select_searchable_values({_LAMBDA: round(1 - ratio, 6)}))
    return points


class Sampler:
    """The search of one arm at one noise ratio. It is kept in memory, and rebuilt from the records.

    Each sample is seeded by its index in the arm, so a resumed sweep does not repeat its first samples.
    """

    def __init__(self, space: SweepDefinition, ratio: float, arm_index: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._distributions = {key: create_distribution(domain) for key, domain in space.search.items()}
        self._study = optuna.create_study(direction="maximize")
        self._initial_points = _list_initial_points(space, ratio, arm_index)
        self._sample_count = 0
        self._sampled_points: set[frozenset[tuple[str, Any]]] = set()
        self._finite_values = {key: list_values(domain) or () for key, domain in space.search.items()}

    def sample_point(self) -> dict[str, Any]:
        """Return the searched keys' values for the next trial, which `add_point` then records."""
        index = self._sample_count - len(self._initial_points)
        point = None
        if index < 0:
            point = self._initial_points[index]
        elif self._distributions and (index < _SOBOL_TRIAL_COUNT or index % 2):
            sobol_index = min(index, (index + _SOBOL_TRIAL_COUNT) // 2)
            point = compute_sobol_point(self._space.search, self._space.base.seed, sobol_index)
        if point is not None and not self._is_sampled(point):
            return point
        for attempt in range(_MAX_RESAMPLES):
            self._study.sampler = self._create_sampler(attempt)
            trial = self._study.ask(self._distributions)
            self._study.tell(trial, state=TrialState.FAIL)
            if not self._is_sampled(trial.params):
                return trial.params
        return self._find_unsampled_point() or trial.params

    def add_point(self, params: Mapping[str, Any]) -> None:
        self._sample_count += 1
        self._sampled_points.add(
            frozenset((key, params[key]) for key in self._distributions if key in params)
        )

    def add_result(
        self, params: Mapping[str, Any], state: str, accuracy: float | None, epoch_count: int
    ) -> None:
        """Record a trial's final `state` and validation `accuracy`.

        TPE ranks pruned trials below complete ones, and among themselves by their `epoch_count`.
        """
        values = self._space.select_searchable_values(params)
        point = {key: values[key] for key in self._distributions if key in values}
        self._study.add_trial(
            optuna.trial.create_trial(
                state=STATES[state],
                params=point,
                distributions={key: self._distributions[key] for key in point},
                value=accuracy if state == "complete" else None,
                intermediate_values={epoch_count: accuracy} if state == "pruned" and accuracy else {},
            )
        )

    def _is_sampled(self, point: dict[str, Any]) -> bool:
        return frozenset(point.items()) in self._sampled_points

    def _find_unsampled_point(self) -> dict[str, Any] | None:
        """Return the first point of a finite space that no trial has. No range is materialised."""
        for point_index in range(self._space.search_point_count or 0):
            point = {}
            quotient = point_index
            for key, values in self._finite_values.items():
                quotient, value_index = divmod(quotient, len(values))
                point[key] = values[value_index]
            if not self._is_sampled(point):
                return point
        return None

    def _create_sampler(self, attempt: int) -> BaseSampler:
        seed = int(create_rng("search", self._space.base.seed, self._sample_count, attempt).integers(2**32))
        return (
            RandomSampler(seed)
            if attempt
            else TPESampler(n_startup_trials=_SOBOL_TRIAL_COUNT // 2, seed=seed)
        )
