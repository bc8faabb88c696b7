"""The model, optimizer and curriculum of a run, and how one epoch changes them. Nothing here does I/O."""

import time
from dataclasses import asdict
from typing import Any

import torch

from dcml.config import Config
from dcml.curricula.curriculum import Curriculum
from dcml.curricula.epoch_plan import EpochPlan
from dcml.errors import DivergedError, RunError
from dcml.hardware import Hardware
from dcml.learners.model import Model
from dcml.schedule import EpochSpec, build_schedule
from dcml.schema import unflatten_dict
from dcml.seeding import create_rng
from dcml.training.clustering import cluster_features
from dcml.training.evaluation import Accuracy, evaluate
from dcml.training.inputs import Inputs
from dcml.training.trainer import Progress, Trainer
from dcml.training.training_classes import record_training_classes
from dcml.training.training_data import TrainingData

_CALIBRATION_IMAGE_COUNT = 256


class TrainingState:
    """`metrics` has a row for each finished epoch."""

    def __init__(self, config: Config, inputs: Inputs, hardware: Hardware) -> None:
        self.config = config
        self.schedule = build_schedule(config)
        self.image_size = inputs.image_size
        self.data = TrainingData(config, inputs)
        self.images = torch.from_numpy(self.data.train.images).to(hardware.device)
        self.model = Model(config, self.data.train.images.shape[1:], hardware, inputs.pins.revisions)
        self.trainer = Trainer(config, self.model, self.images, len(self.data.train.classes))
        self.curriculum = self._create_curriculum()
        self.metrics: list[dict[str, Any]] = []
        self._input_description = {
            "image_side": inputs.image_size,
            "intensity_ranges": inputs.intensity_ranges,
            "pins": asdict(inputs.pins),
            "feature_precision": inputs.feature_precision,
            "training_classes": record_training_classes(inputs.splits["train"]),
        }

    def train_epoch(self, progress: Progress) -> EpochPlan:
        """Train and validate the next epoch, append its metrics, and return its plan."""
        epoch = self.schedule[len(self.metrics)]
        start = time.perf_counter()
        if epoch.reclusters:
            self._cluster_images(epoch)
        if epoch.subject:
            self._update_proxy(epoch.number - 1)
        plan = self.curriculum.plan_epoch(epoch.number)
        training_metrics = self.trainer.train_epoch(plan, progress)
        self._calibrate_model()
        if epoch.subject:
            training_metrics["estimated_noise"] = self.curriculum.estimated_noise
        elif epoch.is_shared and epoch.labels != "none":
            self._update_proxy(epoch.number)  # now, so that the shared checkpoint has it
        earlier_seconds = self.metrics[-1]["train_seconds"] if self.metrics else 0.0
        train_seconds = earlier_seconds + time.perf_counter() - start

        keys = self.config.eval
        is_last = epoch is self.schedule[-1]
        validation = self.evaluate_split(
            "val", keys.episodes if is_last else min(keys.episodes, keys.curve_episodes)
        )
        is_kept = plan.get_kept_examples(self.config.task)
        self.metrics.append(
            {
                "epoch": epoch.number,
                "steps": epoch.steps.stop,
                "classes": int(plan.get_active_classes(self.config.task).sum()),
                "kept_share": float(is_kept.mean()),
                "kept_noise": self.data.measure_noise(is_kept),
                **training_metrics,
                **plan.metrics,
                "val_accuracy": validation.mean,
                "val_ci95": validation.ci95,
                "train_seconds": train_seconds,
            }
        )
        return plan

    def evaluate_split(self, name: str, episode_count: int) -> Accuracy:
        return evaluate(self.model, self.data.splits[name], self.config, episode_count)

    def plan_last_epoch(self) -> EpochPlan:
        """Return the last finished epoch's plan. If no proxy guided it, take the model as the only proxy."""
        epoch = self.schedule[len(self.metrics) - 1]
        if epoch.labels == "none":  # the output tables need classes
            self._cluster_images(epoch)
        if epoch.subject is None:
            self._update_proxy(epoch.number)
        return self.curriculum.plan_epoch(epoch.number)

    def _calibrate_model(self) -> None:
        indices = create_rng("calibration").integers(len(self.images), size=_CALIBRATION_IMAGE_COUNT)
        self.model.calibrate_statistics(self.images, indices)

    def _update_proxy(self, epoch_number: int) -> None:
        if self.curriculum.proxy_epoch < epoch_number:
            self.curriculum.update_proxy_statistics(epoch_number, self._compute_features())

    def _compute_features(self) -> torch.Tensor:
        if not self.model.statistics:
            self._calibrate_model()
        features = self.model.embed_images(self.images)
        if not features.isfinite().all():
            raise DivergedError("the model's features are not finite: lower train.lr or learner.inner_lr")
        return features

    def _cluster_images(self, epoch: EpochSpec) -> None:
        """Replace the labels by new clusters.

        The new curriculum takes the same features as its first proxy.
        """
        features = self._compute_features()
        task = self.config.task
        self.data.set_cluster_labels(cluster_features(features.cpu().numpy(), self.config, epoch.number))
        self.curriculum = self._create_curriculum()
        usable_count = self.curriculum.unfiltered_sampler.find_usable_classes(task.shots).sum()
        if usable_count < task.ways:
            raise RunError(
                f"only {usable_count} clusters can serve a task: change learner.eps or learner.min_samples"
            )
        if self.config.curriculum.uses_proxies:
            self.curriculum.update_proxy_statistics(epoch.number - 1, features)
        if epoch.is_pretraining:
            self.trainer.reset_classifier(self.data.labels)

    def _create_curriculum(self) -> Curriculum:
        return Curriculum(self.config, self.data.labels, len(self.data.train.classes), self.data.is_trusted)

    def state_dict(self, *, is_resumable: bool = True) -> dict[str, Any]:
        """Return the content of a checkpoint. Unless `is_resumable`, it has only what inference needs."""
        state = {
            "config": unflatten_dict(self.config.to_flat_dict()),
            "model": self.model.state_dict(),
            "metrics": self.metrics,
            **self._input_description,
        }
        if is_resumable:
            state["trainer"] = self.trainer.state_dict()
            state["curriculum"] = self.curriculum.state_dict()
            if self.config.unsupervised:
                state["clusters"] = torch.from_numpy(self.data.labels)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.metrics = state["metrics"]
        if "clusters" in state:
            self.data.set_cluster_labels(state["clusters"].numpy())
            self.curriculum = self._create_curriculum()
        if "trainer" in state:
            self.trainer.load_state_dict(state["trainer"])
            self.curriculum.load_state_dict(state["curriculum"])
