"""The budgets of a reproduction. A budget's keys apply to all of its sweeps."""

from typing import Any

_PUBLISHED_PROTOCOL = {
    "train": {
        "steps": 40_000,
        "epochs": 16,
        "tasks": 8,
        "optimiser": "adam",
        "lr": 0.001,
        "lr_schedule": "constant",
        "augment": "none",
    },
    "model": {"width": 64, "norm": "batch"},
    "learner": {"extra_eval_steps": 2, "defence": "off"},
    "curriculum": {"proxy_epochs": 2},
}

BUDGETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "train": {"steps": 12, "epochs": 3, "tasks": 2},
        "model": {"width": 4},
        "data": {"image_size": 16},
        "eval": {"episodes": 20, "curve_episodes": 10},
        "sweep": {"trials": 2, "seeds": 2, "race_seeds": 1},
    },
    "laptop": {
        "train": {"steps": 400},
        "model": {"width": 24},
        "eval": {"episodes": 600, "curve_episodes": 50},
        "sweep": {"trials": 6},
    },
    "paper": _PUBLISHED_PROTOCOL | {"sweep": {"trials": 12}},
}
LAPTOP_IMAGE_SIZE = 32  # in pixels: the laptop budget downscales larger images to this size
