"""The estimated duration of sweeps, from a few timed training steps on this machine."""

import time
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch

from dcml.config import Config
from dcml.config.key_effects import is_curriculum_key
from dcml.curricula.epoch_plan import EpochPlan
from dcml.data.episodes import EpisodeSampler
from dcml.hardware import Hardware, count_usable_cpus
from dcml.learners.model import Model
from dcml.schedule import build_schedule
from dcml.training.inputs import load_inputs
from dcml.training.trainer import Trainer
from dcml.training.training_data import TrainingData
from search_spaces.space import SweepDefinition
from trainables.resources import Resources

_MAX_IMAGE_COUNT = 4096
_TIMED_SCHEDULE = {"train.steps": 4, "train.epochs": 4, "train.whole_class_epochs": 2}


def describe_cost(spaces: Iterable[SweepDefinition], resources: Resources) -> str:
    """Return a sentence with the run count of `spaces`, and their training hours with `resources` a run."""
    thread_count = max(1, int(resources.cpus))
    default_curriculum = {
        key: value for key, value in Config().to_flat_dict().items() if is_curriculum_key(key)
    }
    timing_keys = _TIMED_SCHEDULE | default_curriculum | {"train.threads": thread_count}
    run_count = 0
    seconds = 0.0
    for space in spaces:
        config = space.base
        pretraining_seconds, episodic_seconds = _measure_step_seconds(config.updated(timing_keys))
        pretraining_steps = sum(len(epoch.steps) for epoch in build_schedule(config) if epoch.is_pretraining)
        episodic_steps = config.train.steps - pretraining_steps
        run_count += space.run_count
        seconds += space.run_count * (
            pretraining_steps * pretraining_seconds + episodic_steps * episodic_seconds
        )
    is_gpu = Hardware.from_config(config.train).device == "cuda"
    worker_count = torch.cuda.device_count() if is_gpu else max(1, count_usable_cpus() // thread_count)
    hours = seconds / 3600
    return (
        f"Estimated cost: up to {run_count:,} runs, whose steps take {hours:,.1f} hours of one "
        f"{'GPU' if is_gpu else 'worker'} like this machine's, or {hours / worker_count:,.1f} hours "
        f"with its {worker_count}. Early stopping saves some of that."
    )


@cache
def _measure_step_seconds(config: Config) -> tuple[float, float]:
    """Return the durations of a pretraining step and of an episodic step, each after a warm-up step."""
    hardware = Hardware.from_config(config.train)
    data = TrainingData(config, load_inputs(config))
    hardware.apply()
    class_count = len(data.train.classes)
    images = torch.from_numpy(data.train.images[:_MAX_IMAGE_COUNT]).to(hardware.device)
    labels = np.arange(len(images)) % min(class_count, config.task.ways)
    trainer = Trainer(config, Model(config, images.shape[1:], hardware), images, class_count)
    seconds = []
    for epoch in build_schedule(config):
        start = time.perf_counter()
        trainer.train_epoch(EpochPlan(epoch, EpisodeSampler(labels, class_count)), lambda step_count: None)
        seconds.append(time.perf_counter() - start)
    return seconds[1], seconds[3]
