"""Learning without labels: ablations of MINO, its baselines, and DCML's curricula over clusters."""

from typing import Any

from dcml.errors import InputError
from pipeline.reproductions.plan import NO_CURRICULUM, NO_SEARCH
from pipeline.reproductions.ranking import MethodRanking
from search_spaces.space import SweepDefinition

_DEFAULTS = {"data.name": "omniglot"}
_NO_NOISE = {"noise.ratio": 0}
_CURRICULA = {"curriculum.mode": "dcml"}
_MINO = {"learner.name": "mino"}
_CACTUS = {"learner.name": "cactus"}


class UnsupervisedComparison(MethodRanking):
    """An added method is an unsupervised learner, or MINO with the curricula under a policy."""

    compared_keys = (
        *("learner.name", "learner.head", "learner.clustering", "learner.scaler"),
        *("curriculum.mode", "train.whole_class_epochs", "noise.ratio", "sweep.noise_ratios"),
    )
    caption = "Training uses no labels. Clusters are of the model's own features, after epochs of UMTRA."

    def create_spaces(self) -> dict[str, SweepDefinition]:
        fixed = NO_SEARCH | _NO_NOISE | NO_CURRICULUM
        epoch_count = self.create_space(_DEFAULTS, fixed).base.epochs
        keys_by_series: dict[str, dict[str, Any]] = {
            "mino": _MINO,
            "mino-with-dcml": _MINO | _CURRICULA,
            "mino-no-dbscan": _MINO | {"learner.clustering": "kmeans"},
            "mino-no-dynamic-head": _MINO | {"learner.head": "static"},
            "mino-no-scaler": _MINO | {"learner.scaler": "off"},
            "mino-no-episodes": _MINO | {"train.whole_class_epochs": epoch_count},
            "cactus": _CACTUS,
            "cactus-with-dcml": _CACTUS | _CURRICULA,
            "umtra": {"learner.name": "umtra"},
        }
        spaces = {name: self.create_space(_DEFAULTS, fixed | keys) for name, keys in keys_by_series.items()}
        for method in self.list_added_methods(included=["mino", "cactus", "umtra"], reserved=spaces):
            spaces[method] = self.create_variant_space(method, _DEFAULTS | NO_CURRICULUM, _MINO | _NO_NOISE)
            if not spaces[method].base.unsupervised:
                raise InputError(
                    f"{self.name} compares learners that use no labels, "
                    f"but {method} in reproduce.methods trains on the given labels"
                )
        return spaces
