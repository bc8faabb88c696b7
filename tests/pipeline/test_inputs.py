"""Configs and spaces as users type and save them."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcml import registry
from dcml.config import Config
from dcml.errors import InputError
from dcml.schema import unflatten_dict
from dcml.specs import Range
from pipeline.inputs.documents import to_yaml
from pipeline.inputs.keys import OverrideParser, list_built_in_options
from pipeline.inputs.runs import load_config
from pipeline.inputs.sweeps import load_space
from pipeline.reproductions.settings import ReproduceSettings
from pipeline.store import definition
from search_spaces.space import BUILT_IN, SweepSettings
from trainables.resources import Resources

KEYS = OverrideParser(Config(), SweepSettings(), Resources())
ALL_KEYS = [*KEYS.fields, *list_built_in_options([registry.LEARNERS])]
CLEAN = "noise:\n  kind: none\ntrain:\n  lr: 0.001\n  steps: 10000\n"


@pytest.mark.parametrize(
    "content",
    [
        b"noise.kind: none\ntrain.lr: 1e-3\ntrain.steps: 1e4\n",
        b"Noise: {Kind: None}\nTRAIN: {lr: '0.001', steps: 10_000}\nmodel:\n",
        ("# my run\n---\n\n" + CLEAN).replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_clean_config(content, tmp_path):
    (tmp_path / "run.yaml").write_bytes(content)
    expected = Config().updated({"noise.kind": "none", "train.lr": 0.001, "train.steps": 10_000})
    assert load_config(tmp_path / "run.yaml", {}) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("task: {ways: 3}\ntask.ways: 4", "task.ways is given twice"),
        ("task:\n\tways: 3", "line 2"),
        ("seed=1", "key: value"),
        ("", "key: value"),
        ("task: 5", "the keys are task.ways"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: true", "seed must be a whole number"),
        ("task: &loop {task: *loop}", "aliases or merge keys"),
        ("seed: " + "[" * 5000, "nested too deeply"),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_rejected_with_its_cause(content, cause, tmp_path):
    (tmp_path / "run.yaml").write_text(content)
    with pytest.raises(InputError, match=cause):
        load_config(tmp_path / "run.yaml", {})


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("sweep.noise_ratios", "[0.2,0.4]", (0.2, 0.4)),
        ("sweep.noise_ratios", "0, .4", (0.0, 0.4)),
        ("sweep.noise_ratios", "0.4", (0.4,)),
        ("sweep.noise_ratios", 0.4, (0.4,)),
        ("sweep.noise_ratios", np.array([0.1, 0.2]), (0.1, 0.2)),
        ("sweep.seeds", "5", 5),
        ("sweep.seeds", "[5]", (5,)),
        ("sweep.seeds", "5,6", (5, 6)),
        ("sweep.references", "None,Oracle", ("none", "oracle")),
        ("sweep.early_stopping", "off", "off"),
        ("curriculum.lambda", "AUTO", "auto"),
        ("curriculum.lambda", "1", 1.0),
        ("data.root", "No", str(Path.cwd() / "No")),
        ("data.root", Path("~"), str(Path.home().resolve())),
    ],
)
def test_typed_values(key, typed, value):
    converted = KEYS.parse_value(key, typed)
    assert converted == value and type(converted) is type(value)


@given(key=st.sampled_from(sorted(ALL_KEYS)), text=st.text("0123456789.,-e[]{}:&*!nai ", max_size=8))
def test_any_override_is_accepted_or_rejected_cleanly(key, text):
    try:
        space, resources = load_space("dcml", {key: text})
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert (space.base.to_overrides() | space.settings.to_flat_dict() | resources.to_flat_dict())[
            key
        ] == KEYS.parse_value(key, text)


def test_a_written_config_reads_back(tmp_path):
    config = Config().updated({"curriculum.lambda": 0.1 + 0.2, "train.lr": 1e-5, "curriculum.mode": "none"})
    (tmp_path / "run.yaml").write_text(to_yaml(unflatten_dict(config.to_flat_dict())))
    assert load_config(tmp_path / "run.yaml", {}) == config


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_spaces_survive_storage_and_dcml_searches_the_four_quantities(name):
    space, _ = load_space(name, {})
    searched = {"lambda", "mu_start", "mu_end", "mu_schedule", "sigma", "proxy_epochs"}
    ours = space.base.curriculum.mode == "dcml"
    assert (set(space.search) >= {f"curriculum.{key}" for key in searched}) == ours
    assert ("train.augment" in space.search) == (name == "recipe")
    stored = definition.from_json(definition.to_json(space))
    assert replace(stored, settings=space.settings) == space and stored.ratios == space.ratios
    assert replace(stored.settings, noise_ratios=space.settings.noise_ratios) == space.settings


def test_overrides_win_over_a_space():
    space, _ = load_space("dcml", {"curriculum.sigma": "0.5", "noise.ratio": "0.1", "train.epochs": "2"})
    assert "curriculum.sigma" not in space.search and space.base.curriculum.sigma == 0.5
    assert space.ratios == (0.1,) and space.search["curriculum.proxy_epochs"] == Range(1, 1)
    assert load_space("dcml", {"data.name": "cifar100n"})[0].ratios == (0.0,)


def test_a_users_space_has_ranges_choices_and_a_grid(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "search:\n  train: {lr: {low: 1e-4, high: 1e-2, log: true}}\n  train.tasks: {low: 1, high: 3}\n"
        "  curriculum.lambda: [auto, 1]\ngrid:\n  learner.name: [maml, ProtoNet]\n"
    )
    space, _ = load_space(tmp_path / "space.yaml", {})
    assert space.search == {
        "train.lr": Range(1e-4, 1e-2, True),
        "train.tasks": Range(1, 3),
        "curriculum.lambda": ("auto", 1.0),
    }
    assert space.arms == [{"learner.name": "maml"}, {"learner.name": "protonet"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("search: {curriculum.lamda: [1]}", "did you mean curriculum.lambda"),
        ("search: {curriculum.sigma: {low: 0.5, high: 2}}", "curriculum.sigma must be from 0 to 1"),
        ("search: {curriculum.sigma: {low: 0.9, high: 0.1}}", "low and then high"),
        ("search: {curriculum.sigma: {min: 0, max: 1}}", "low: …"),
        ("search: {curriculum.sigma: {low: 0, high: 1, log: true}}", "low above 0"),
        ("search: {learner.name: [maml, reptile]}", "learner.name must be one of"),
        ("search: {noise.ratio: [0.1]}", "sweep.noise_ratios"),
        ("search: {seed: [1]}\nseed: 2", "both fixed and varied"),
        ("grid: {seed: [1, 2, 3]}\nsweep.trials: 2\nsearch: {train.lr: [1]}", "fewer than the grid's 3"),
        ("sweep.seeds: [0, 1]", "must differ from the search"),
        ("grid: {seed: [5, 6]}\nsweep.seeds: [6]", "must differ from the search"),
        ("sweep.noise_ratios: [20, 40]", "noise.ratio must be from 0"),
        ("sweep.noise_ratios: [0.2, 0.2]", "repeats"),
        ("extends: other.yaml", "built-in"),
    ],
)
def test_a_bad_space_is_rejected_with_its_cause(content, cause, tmp_path):
    (tmp_path / "space.yaml").write_text(content)
    with pytest.raises(InputError, match=cause):
        load_space(tmp_path / "space.yaml", {})


@pytest.mark.parametrize(
    ("nodes", "asked", "device", "gpus"),
    [
        ([{"CPU": 2}], "auto", "auto", 0),
        ([{"CPU": 2}, {"CPU": 16, "GPU": 1}], "auto", "auto", 0.25),
        ([{"CPU": 4, "GPU": 2}], "auto", "auto", 0.5),
        ([{"CPU": 4, "GPU": 2}], "auto", "cpu", 0),
        ([{"CPU": 4, "GPU": 2}], 1.0, "auto", 1),
    ],
)
def test_gpu_requests_follow_the_cluster(nodes, asked, device, gpus):
    assert Resources(gpus=asked).compute_request(nodes, device) == {"CPU": 1, "GPU": gpus}


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs/config.md").read_text()
    assert {*ALL_KEYS, *ReproduceSettings().to_flat_dict()} == set(
        re.findall(r"^\| `([a-z_.]+)` \|", manual, re.MULTILINE)
    )


def test_a_runs_config_serves_as_a_sweeps_base(tmp_path):
    (tmp_path / "run.yaml").write_text(f"noise.ratio: 0.4\ngrid:\n  model.width: {list(range(2, 22))}")
    space, _ = load_space(tmp_path / "run.yaml", {"sweep.noise_ratios": "0.1,0.2"})
    assert (space.ratios, space.trial_count) == ((0.1, 0.2), 20)
