"""A run's Parquet tables and result. docs/outputs.md describes them."""

import hashlib
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from dcml.curricula.epoch_plan import EpochPlan
from dcml.curricula.pair_table import build_pair_table
from dcml.data.cache import Split
from dcml.hardware import Hardware
from dcml.schema import unflatten_dict
from dcml.storage import StorageDirectory
from dcml.training import files
from dcml.training.metrics_schema import METRICS_SCHEMA
from dcml.training.state import TrainingState


def write_metrics(directory: StorageDirectory, rows: list[dict[str, Any]]) -> None:
    directory.write_table(files.METRICS, pa.Table.from_pylist(rows, METRICS_SCHEMA))


def write_epoch_pairs(directory: StorageDirectory, state: TrainingState, plan: EpochPlan) -> None:
    """Write the epoch's part of cp_stats.parquet, if the curricula acted in it."""
    if plan.epoch.subject:
        (directory / files.CP_PARTS).write_table(
            _get_part_name(plan.epoch.number), _build_cp_table(state, plan)
        )


def write_final_tables(directory: StorageDirectory, state: TrainingState) -> None:
    plan = state.plan_last_epoch()
    if plan.epoch.subject:
        numbers = [epoch.number for epoch in state.schedule[: plan.epoch.number] if epoch.subject]
        parts = ((directory / files.CP_PARTS).read_table(_get_part_name(number)) for number in numbers)
        directory.write_tables(files.CP_STATS, parts)
    else:
        directory.write_table(files.CP_STATS, _build_cp_table(state, plan))
    directory.write_table(files.EXAMPLES, _build_examples_table(state, plan))
    write_metrics(directory, state.metrics)


def compute_result(state: TrainingState, hardware: Hardware, test: bool) -> dict[str, Any]:
    """Return the content of result.json. With `test`, evaluate the test classes."""
    config = state.config
    last_epoch = state.metrics[-1]
    accuracy = state.evaluate_split("test", config.eval.episodes) if test else None
    return {
        "config": unflatten_dict(config.to_flat_dict()),
        "val_accuracy": last_epoch["val_accuracy"],
        "val_ci95": last_epoch["val_ci95"],
        "test_accuracy": accuracy.mean if accuracy else None,
        "test_ci95": accuracy.ci95 if accuracy else None,
        "test_fingerprint": _fingerprint_split(state.data.splits["test"], state.image_size) if test else None,
        "measured_noise": state.data.measure_noise(slice(None)),
        "estimated_noise": state.curriculum.estimated_noise,
        "transductive": state.model.learner.transductive,
        "pretrained": config.model.pretrained,
        "steps": last_epoch["steps"],
        "train_seconds": last_epoch["train_seconds"],
        "hardware": asdict(hardware),
    }


def _fingerprint_split(split: Split, image_size: int) -> dict[str, Any]:
    """Return a hash of the `examples` and their labels, and one of their `pixels` decoded at `image_size`."""
    contents = {"examples": (split.ids, split.true_labels.tolist()), "pixels": split.hashes.tolist()}
    hashes = {name: hashlib.sha256(repr(value).encode()).hexdigest()[:16] for name, value in contents.items()}
    return hashes | {"image_size": image_size}


def _get_part_name(epoch_number: int) -> str:
    return f"{epoch_number:04}.parquet"


def _build_examples_table(state: TrainingState, plan: EpochPlan) -> pa.Table:
    """Return a row for each training example, and a copy of that row for each of its duplicate files."""
    data = state.data
    names = pa.array(data.train.classes)
    true_labels = (
        names.take(data.train.true_labels)
        if data.has_true_labels
        else pa.nulls(len(data.labels), pa.string())
    )
    table = pa.table(
        {
            "label": names.take(data.labels),
            "score": state.curriculum.losses,
            "kept": plan.get_kept_examples(state.config.task),
            "true_label": true_labels,
        }
    )
    indices = [*range(len(table)), *(duplicate.original_index for duplicate in data.duplicates)]
    ids = [*data.train.ids, *(duplicate.id for duplicate in data.duplicates)]
    return table.take(indices).add_column(0, "id", pa.array(ids))


def _build_cp_table(state: TrainingState, plan: EpochPlan) -> pa.Table:
    """Return the pairs as the epoch saw them. Without C-CL, `mu_end` and `sigma` give their groups."""
    if plan.class_sampler:
        pairs = plan.class_sampler.pairs
        groups = plan.class_sampler.groups
        is_allowed = plan.class_sampler.find_allowed_pairs()
    else:
        keys = state.config.curriculum
        pairs = state.curriculum.compute_pair_statistics()
        groups = pairs.classify_pairs(pairs.compute_thresholds(keys.mu_end, keys.sigma))
        is_active = plan.get_active_classes(state.config.task)
        is_allowed = is_active[:, None] & is_active[pairs.partners]
    return build_pair_table(plan.epoch.number, state.data.train.classes, pairs, groups, allowed=is_allowed)
