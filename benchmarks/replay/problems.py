"""The search problems. The searcher was designed on `DESIGN` alone, and its figures are from `HELD_OUT`."""

from pipeline.inputs.sweeps import load_space

_SMALL_RUN = {"data.image_size": 16, "model.width": 16, "learner.name": "protonet"}
_SMALL_RUN |= {"train.steps": 160, "train.tasks": 2, "train.threads": 1}
_SMALL_RUN |= {"train.device": "cpu", "train.precision": "fp32"}
_PAPER = {"curriculum.policy": "paper"}
_EPISODIC_PAPER = _PAPER | {"train.whole_class_epochs": 0}

DESIGN = {
    "glyphs-refreshed-dcml": ("dcml", {"data.name": "glyphs", "noise.ratio": 0.4}),
    "glyphs-paper-dcml": ("dcml", {"data.name": "glyphs", "noise.ratio": 0.4} | _EPISODIC_PAPER),
    "cifar_fs-paper-recipe": ("recipe", {"data.name": "cifar_fs", "noise.ratio": 0.2} | _PAPER),
}
HELD_OUT = {
    "cifar_fs-refreshed-dcml": ("dcml", {"data.name": "cifar_fs", "noise.ratio": 0.3}),
    "omniglot-paper-dcml": ("dcml", {"data.name": "omniglot", "noise.ratio": 0.5} | _EPISODIC_PAPER),
    "omniglot-refreshed-recipe": (
        "recipe",
        {"data.name": "omniglot", "noise.ratio": 0.3, "learner.name": "anil"},
    ),
}
PROBLEMS = DESIGN | HELD_OUT


def load_problem(name, overrides=None):
    """Return the definition of the sweep that searches the problem `name`."""
    space_name, keys = PROBLEMS[name]
    return load_space(space_name, _SMALL_RUN | keys, overrides or {})[0]
