"""The wall time that a sweep with a time limit has used, and the work that the limit removed."""

from dataclasses import asdict, dataclass, replace
from typing import Self

from dcml.storage import StorageDirectory

TIME_USAGE = "time.json"


@dataclass
class TimeUsage:
    limit_minutes: float | None
    elapsed_seconds: float = 0.0  # of all the commands that ran the sweep
    run_seconds: float | None = None  # the measured wall time of one full run
    slot_count: int = 1  # the number of runs that train concurrently
    is_search_closed: bool = False
    max_seed_count: int | None = None  # of the evaluation seeds; None allows all

    @classmethod
    def from_directory(cls, directory: StorageDirectory, limit_minutes: float | None) -> Self:
        """Read the stored usage. A higher `limit_minutes` than the stored one, or none, restores the work."""
        if limit_minutes is None or not directory.has_file(TIME_USAGE):
            return cls(limit_minutes)
        stored = cls(**directory.read_json(TIME_USAGE))
        if limit_minutes <= (stored.limit_minutes or 0):
            return replace(stored, limit_minutes=limit_minutes)
        return replace(stored, limit_minutes=limit_minutes, is_search_closed=False, max_seed_count=None)

    def save(self, directory: StorageDirectory) -> None:
        directory.write_json(TIME_USAGE, asdict(self))
