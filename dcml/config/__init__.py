"""The config of one run: its sections, the checks that span them, and what its `auto` values mean."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from dcml import registry
from dcml.config import sections
from dcml.errors import InputError
from dcml.schema import ConfigSection, range_field

MACHINE_KEYS = ("data.root", "data.path", "train.threads", "train.device")  # may differ when work is resumed
PRETRAINED_SIDE = 112  # the minimum input size of a pretrained backbone, in pixels


@dataclass(frozen=True)
class Config(ConfigSection):
    """`is_stored` configs may name plug-ins that are not loaded, so that their results can be read."""

    data: sections.DataConfig = sections.DataConfig()
    noise: sections.NoiseConfig = sections.NoiseConfig()
    task: sections.TaskConfig = sections.TaskConfig()
    learner: sections.LearnerConfig = sections.LearnerConfig()
    model: sections.ModelConfig = sections.ModelConfig()
    curriculum: sections.CurriculumConfig = sections.CurriculumConfig()
    train: sections.TrainConfig = sections.TrainConfig()
    eval: sections.EvalConfig = sections.EvalConfig()
    seed: int = range_field(0, 0, 2**32 - 1)
    is_stored: bool = field(default=False, compare=False, kw_only=True, metadata={"internal": True})

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """Return the config with the dotted keys that a run, a sweep or a checkpoint stored."""
        return cls(is_stored=True).updated(values)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.is_stored:
            self._check_plugins()
        self.learner.options.check_config(self)
        self.curriculum.options.check_config(self)
        if self.data.spec.has_real_noise and self.noise.added:
            raise InputError(
                f"{self.data.name} has its own wrong labels, so noise.ratio must be 0; got {self.noise.added}"
            )
        if self.model.is_frozen and self.model.norm == "batch":
            raise InputError(
                "a pretrained backbone is frozen, so model.norm must be inductive, or model.finetune on"
            )
        if self.unsupervised and self.curriculum.mode == "oracle":
            raise InputError(f"{self.learner.name} uses no label, so it has no oracle")
        if not self.has_true_labels and self.curriculum.mode == "oracle":
            raise InputError(f"the oracle needs true labels, and those of {self.data.name} are unknown")
        if self.whole_class_epochs > self.train.epochs:
            raise InputError(
                f"train.whole_class_epochs={self.whole_class_epochs} is more than the "
                f"{self.train.epochs} epochs of train.epochs"
            )
        has_classes = self.learner.spec.labels != "none"
        if self.curriculum.uses_proxies and has_classes and self.proxy_epochs >= self.epochs:
            raise InputError(
                f"curriculum.proxy_epochs={self.curriculum.proxy_epochs} leaves the curricula none of the "
                f"{self.epochs} epochs: lower it, or raise train.epochs and train.steps"
            )

    def _check_plugins(self) -> None:
        for group, name in self.list_plugins():
            registry.require_plugin(group, name)
        for section in (self.learner, self.curriculum):
            for key, value in section.given_options:
                option = registry.find_option(section.group, key, section.method_name)
                if option is None:
                    raise InputError(f"unknown config key {key}")
                option.validate_value(value)

    def list_plugins(self) -> Iterator[tuple[registry.Group, str]]:
        """Yield the group and the name of each built-in or external plug-in that the run uses."""
        yield registry.SOURCES, self.data.name
        if self.noise.kind != sections.NO_NOISE:
            yield registry.NOISE_KINDS, self.noise.kind
        yield registry.LEARNERS, self.learner.name
        if not self.model.pretrained:
            yield registry.BACKBONES, self.model.backbone
        yield registry.POLICIES, self.curriculum.policy

    def to_overrides(self) -> dict[str, Any]:
        """Return `to_flat_dict`, but with the options that were set in place of the selected methods'
        options.

        Applied to another method, these keys leave it its own defaults.
        """
        values = self.to_flat_dict()
        for section in (self.learner, self.curriculum):
            for option in registry.list_options(section.group, section.method_name):
                del values[option.key]
            values |= dict(section.given_options)
        return values

    def resolve_auto_values(self) -> dict[str, Any]:
        """Return `to_flat_dict`, with those `auto` values resolved that depend only on the config."""
        return self.to_flat_dict() | {
            "curriculum.proxy_epochs": self.proxy_epochs,
            "train.whole_class_epochs": self.whole_class_epochs,
            "train.augment": self.augment,
            "train.lr": self.train.learning_rate,
        }

    @property
    def has_true_labels(self) -> bool:
        """Whether true training labels are known. Adding noise to custom labels declares them true."""
        return self.data.spec.has_true_labels or bool(self.noise.added)

    @property
    def images(self) -> sections.DataConfig:
        """The data config by which images are decoded for this model."""
        if self.model.pretrained and self.data.path and self.data.image_size == "auto":
            return replace(self.data, image_size=PRETRAINED_SIDE)
        return self.data

    @property
    def augment(self) -> str:
        """`train.augment`, with `auto` resolved."""
        if self.model.is_frozen:
            return "none"
        if self.train.augment != "auto":
            return self.train.augment
        if self.unsupervised:
            return "harsh"
        return "mirror" if self.data.spec.is_mirror_invariant else "bend"

    @property
    def turns(self) -> int:
        """The number of 90° rotations that training treats as distinct classes, and evaluation averages."""
        return 4 if self.augment == "turn" else 1

    @property
    def unsupervised(self) -> bool:
        return self.learner.spec.labels != "given"

    @property
    def epochs(self) -> int:
        """The number of epochs. Each has a step, so it is at most `train.steps`."""
        return min(self.train.epochs, self.train.steps)

    @property
    def proxy_epochs(self) -> int:
        """`curriculum.proxy_epochs`, with `auto` resolved.

        `dcml.schedule` defines what happens after them.
        """
        spec = self.learner.spec
        if spec.labels == "none":
            return self.epochs
        if self.curriculum.proxy_epochs != "auto":
            return self.curriculum.proxy_epochs
        return min(max(1, int(spec.warmup_fraction * self.epochs)), self.epochs - 1)

    @property
    def whole_class_epochs(self) -> int:
        """`train.whole_class_epochs`, with `auto` resolved."""
        if self.train.whole_class_epochs != "auto":
            return self.train.whole_class_epochs
        return int(self.learner.spec.pretraining_fraction * self.epochs)

    def count_steps_through(self, epoch: int) -> int:
        """Return the number of steps taken when `epoch` ends. Epochs count from 1."""
        return self.train.steps * epoch // self.epochs
