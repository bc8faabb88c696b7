"""One problem's stored curves, looked up by any point of its space."""

import json

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.ensemble import ExtraTreesRegressor

from benchmarks.replay.problems import load_problem
from benchmarks.replay.recording import CURVES
from dcml.specs import Range

_WARMUP_KEY = "curriculum.proxy_epochs"
_REUSE_DISTANCE = 10.0  # above any distance between points


class CurveTable:
    """`accuracies` [config, seed, epoch] are the validation curves. Config 0 is the default."""

    def __init__(self, name):
        rows = pq.read_table(CURVES, filters=pc.field("problem") == name).to_pylist()
        rows.sort(key=lambda row: (row["index"], row["seed"]))
        self.name = name
        self.space = load_problem(name)
        epoch_count = self.space.base.epochs
        seed_count = len({row["seed"] for row in rows})
        padding = [1 / self.space.base.task.ways] * epoch_count  # a diverged run is at chance
        curves = [(row["val_accuracy"] + padding)[:epoch_count] for row in rows]
        self.accuracies = np.reshape(curves, (-1, seed_count, epoch_count))
        self.default_lambdas = [row["lambda_quantile"] for row in rows[:seed_count]]
        self.points = [json.loads(row["point"]) for row in rows[seed_count::seed_count]]
        self._features = np.array([self._encode_point(point) for point in self.points])
        forest = ExtraTreesRegressor(100, min_samples_leaf=3, random_state=0)
        self._weights = forest.fit(self._features, self.accuracies[1:, :, -1].mean(1)).feature_importances_
        self._warmups = np.array([point[_WARMUP_KEY] for point in self.points])

    def find_config(self, point, used_indices):
        """Return the index of the nearest stored config that has the warm-up of `point`, and is unused.

        Each key counts by its importance for the problem, so that keys with no effect do not blur the others.
        No config is reused, because a real trial near an earlier one has training noise of its own.
        """
        if point["curriculum.lambda"] == "auto":
            return 0
        distances = (self._features - self._encode_point(point)) ** 2 @ self._weights
        distances[[index - 1 for index in used_indices if index]] += _REUSE_DISTANCE
        return 1 + int(np.where(self._warmups == point[_WARMUP_KEY], distances, np.inf).argmin())

    def _encode_point(self, point):
        features = []
        for key, domain in self.space.search.items():
            if isinstance(domain, Range):
                low, high, value = (
                    np.log([domain.low, domain.high, point[key]])
                    if domain.log
                    else (domain.low, domain.high, point[key])
                )
                features.append((value - low) / (high - low))
            else:
                features += [float(point[key] == choice) for choice in domain]
        return np.array(features)
