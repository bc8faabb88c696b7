"""Means over seeds, with intervals."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and half the width of its 95% Student's t interval. One seed gives no interval."""

    mean: float
    ci95: float | None
    seeds: int

    @classmethod
    def from_values(cls, values: list[float]) -> "Estimate | None":
        """Return the estimate from one value for each seed, or None if `values` is empty."""
        if len(values) < 2:
            return cls(values[0], None, 1) if values else None
        from scipy.special import stdtrit

        mean = statistics.fmean(values)
        variance = math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
        return cls(
            mean, float(stdtrit(len(values) - 1, 0.975)) * math.sqrt(variance / len(values)), len(values)
        )

    def __format__(self, sign: str) -> str:
        return f"{self.mean:{sign}.4f}" + ("" if self.ci95 is None else f" ± {self.ci95:.4f}")


def estimate_paired_difference(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate | None:
    """Estimate `first` minus `second`, which map seeds to values, over the seeds that both have."""
    return Estimate.from_values([value - second[seed] for seed, value in first.items() if seed in second])


def classify_gain(gain: Estimate | None) -> str | None:
    """Return `helps` or `harms` if the interval of `gain` excludes 0, else `unclear`; None without one."""
    if gain is None or gain.ci95 is None:
        return None
    if abs(gain.mean) <= gain.ci95:
        return "unclear"
    return "helps" if gain.mean > 0 else "harms"
