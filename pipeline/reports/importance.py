"""The importance of each searched key for the ranking of trials."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.store.records import RunRecord
from search_spaces.space import SweepDefinition

_MIN_TRIAL_COUNT = 20
_MIN_TRIALS_PER_KEY = 3
_MIN_EXPLAINED_VARIANCE = 0.3  # of the ranks of trials that the model was not fitted on


def _get_sort_key(trial: RunRecord) -> tuple[bool, int, float]:
    """Rank as the search does: complete trials highest, then pruned ones by their epochs."""
    is_complete = trial.state == "complete"
    epoch_count = 0 if is_complete else len(trial.metrics)
    return is_complete, epoch_count, trial.score


def compute_importances(space: SweepDefinition, trials: Sequence[RunRecord]) -> dict[str, float]:
    """Return the PED-ANOVA importance of each searched key in the `trials` of one arm. They sum to 1.

    Return none if the trials are too few, or if their values do not predict their ranks.
    """
    points = [
        space.select_searchable_values(trial.spec.params) for trial in sorted(trials, key=_get_sort_key)
    ]
    points = [
        {key: point[key] for key in space.search} for point in points if point.keys() >= space.search.keys()
    ]
    if len(points) < max(_MIN_TRIAL_COUNT, _MIN_TRIALS_PER_KEY * len(space.search)) or not _predicts_rank(
        points
    ):
        return {}
    import optuna
    from optuna.importance import PedAnovaImportanceEvaluator

    from search_spaces.sampling import create_distribution

    distributions = {key: create_distribution(domain) for key, domain in space.search.items()}
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=point, distributions=distributions, value=rank)
        for rank, point in enumerate(points)
    )
    with warnings.catch_warnings(action="ignore"):  # the evaluator raises ExperimentalWarning
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _predicts_rank(ranked_points: list[dict[str, Any]]) -> bool:
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.feature_extraction import DictVectorizer

    features = DictVectorizer(sparse=False).fit_transform(ranked_points)
    forest = RandomForestRegressor(50, oob_score=True, random_state=0).fit(features, np.arange(len(features)))
    return bool(forest.oob_score_ > _MIN_EXPLAINED_VARIANCE)
