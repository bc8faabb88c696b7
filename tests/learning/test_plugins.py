"""The registry, method options, and the policy example of docs/extending.md."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dcml import registry
from dcml.config import Config
from dcml.errors import InputError
from dcml.registry import local_files
from dcml.schedule import build_schedule
from dcml.specs import Range
from dcml.training.run import Run
from dcml.training.saved_model import evaluate_saved
from pipeline.inputs.runs import load_config
from pipeline.inputs.sweeps import load_space
from tests.helpers import make_tiny_config, read_parquet_rows

EXAMPLE = re.search(
    "```python\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.S
)[1]
POLICY_HEADER = "from dcml.curricula.policies.refreshed import Rules\nclass Custom(Rules):\n"


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(local_files, "_plugins", {})


@pytest.fixture
def margin(tmp_path):
    (tmp_path / "Margin.py").write_text(EXAMPLE)
    return registry.register_file(tmp_path / "Margin.py")


def test_example_policy_sets_the_threshold_from_its_option(margin, tmp_path):
    overrides = {"curriculum.policy": margin, "curriculum.margin": -0.5, "curriculum.lambda": 0.99}
    result = Run(make_tiny_config(overrides), tmp_path / "run").train()
    scores = np.array([row["score"] for row in read_parquet_rows(tmp_path / "run/examples.parquet")])
    last_epoch = read_parquet_rows(tmp_path / "run/metrics.parquet")[-1]
    assert last_epoch["lambda_quantile"] == np.mean(scores < np.log(100) - 0.5) < 0.9
    assert result["config"]["curriculum"]["margin"] == -0.5 and len(EXAMPLE.splitlines()) < 40


def test_policy_thresholds_are_not_overridden(tmp_path):
    hooks = {"select_lambda": 0.15, "select_mu": 0.95, "select_sigma": 0.33}
    source = POLICY_HEADER + "".join(
        f"    def {name}(self, context): return {value}\n" for name, value in hooks.items()
    )
    run = Run(
        make_tiny_config({"curriculum.policy": registry.register_source("fixed", source.encode())}), tmp_path
    )
    run.train()
    assert {
        (row["lambda_quantile"], row["mu_quantile"], row["sigma_quantile"]) for row in run.metrics[1:]
    } == {tuple(hooks.values())}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "def select_lambda(self, context): return 40",
            "Custom.select_lambda must return a number from 0 to 1; got 40",
        ),
        ("def select_mu(self, context): pass", "Custom.select_mu must return a number from 0 to 1; got None"),
        (
            "def doubted_share(self, a, b): return 0",
            "doubted_share is no longer called: override select_lambda",
        ),
        ("class Options: margin = 1", "must be a frozen dataclass"),
        ("spec = {'search': 1}", "must be a PolicySpec"),
        ("value = 1 / 0", "failed at line 3: ZeroDivisionError"),
        ("pass\nclass Other(Rules): pass", "it has Custom and Other"),
    ],
)
def test_invalid_policy_is_rejected_with_its_cause(body, message, tmp_path):
    with pytest.raises(InputError, match=message):
        registry.register_source("invalid", f"{POLICY_HEADER}    {body}\n".encode())
        load_space("invalid")
        Run(make_tiny_config({"curriculum.policy": "invalid"}), tmp_path).train()


def test_file_needs_a_plugin_and_a_new_name():
    with pytest.raises(InputError, match="must define"):
        registry.register_source("empty", b"from dcml.curricula.policy import Policy")
    with pytest.raises(InputError, match=r"curriculum\.policy=paper is built in"):
        registry.register_source("paper", EXAMPLE.encode())


def test_policy_is_searched_against_the_built_in_policies(margin):
    definition, _ = load_space(margin)
    assert definition.grid == {"curriculum.policy": ("refreshed", "paper", "margin")}
    assert (
        definition.search["curriculum.margin"] == Range(-1.0, 1.0)
        and "curriculum.lambda" in definition.search
    )
    single_policy_definition, _ = load_space("dcml", {"curriculum.policy": margin})
    assert (
        "curriculum.margin" in single_policy_definition.search
        and "curriculum.lambda" not in single_policy_definition.search
    )
    assert "curriculum.margin" not in load_space(margin, {"curriculum.margin": "0.5"})[0].search


def test_declared_range_replaces_an_inherited_one_but_not_an_explicit_one():
    registry.register_source(
        "narrow",
        EXAMPLE.replace('{"curriculum.margin": Range(-1.0', '{"curriculum.sigma": Range(0.8').encode(),
    )
    assert load_space("narrow")[0].search["curriculum.sigma"] == Range(0.8, 1.0)
    explicit = {"search": {"curriculum.sigma": [0.1, 0.2]}}
    assert load_space("narrow", explicit)[0].search["curriculum.sigma"] == (0.1, 0.2)


@pytest.mark.parametrize(
    ("overrides", "key", "is_effective"),
    [
        ({"learner.name": "maml"}, "learner.focus", False),
        ({"learner.name": "focal"}, "learner.focus", True),
        ({"grid": {"learner.name": ["maml", "focal"]}}, "learner.focus", True),
        ({"learner.name": "protonet"}, "learner.inner_lr", False),
        ({"curriculum.mode": "ccl"}, "curriculum.lambda", False),
        ({"curriculum.mode": "ecl"}, "curriculum.sigma", False),
        ({"curriculum.mode": "none"}, "curriculum.lambda", False),
        ({"curriculum.policy": "margin"}, "curriculum.lambda", False),
        ({}, "curriculum.margin", False),
    ],
    ids=str,
)
def test_searched_key_must_affect_a_selected_method(overrides, key, is_effective, margin):
    definition, _ = load_space("dcml", overrides | {"search": {key: {"low": 0.5, "high": 1}}})
    assert definition.list_ineffective_keys() == ([] if is_effective else [key])


def test_options_of_other_methods_are_validated_and_take_effect_with_their_method():
    config = load_config(None, {"learner.focus": "3"})
    assert "learner.focus" not in config.to_flat_dict() and config == Config()
    assert config.updated({"learner.name": "focal"}).learner.options.focus == 3.0
    with pytest.raises(InputError, match=r"learner\.focus must be from 0 to 100"):
        Config().updated({"learner.focus": -1})
    with pytest.raises(InputError, match=r"unknown config key learner\.fokus"):
        Config().updated({"learner.fokus": 1})


def test_stored_run_opens_without_its_policy_file(margin, tmp_path):
    config = make_tiny_config({"curriculum.policy": margin, "curriculum.margin": 0.5})
    expected = Run(config, tmp_path / "run").train()["test_accuracy"]
    values = config.to_flat_dict()
    local_files._plugins.clear()
    assert Config.from_stored(values).to_flat_dict() == values
    assert evaluate_saved(tmp_path / "run", {})["test_accuracy"] == expected
    with pytest.raises(InputError, match="--plugin"):
        Config().updated(values)


def test_edited_plugin_file_is_rejected_on_resume(margin, tmp_path):
    config = make_tiny_config({"curriculum.policy": margin})
    Run(config, tmp_path / "run").advance()
    registry.register_source(margin, EXAMPLE.replace("np.log", "2 * np.log").encode())
    with pytest.raises(InputError, match=r"dcml\.policies:margin has changed"):
        Run(config, tmp_path / "run")


def test_built_in_configs_are_validated_without_torch():
    program = (
        "import sys; from dcml import registry; from dcml.config import Config\n"
        "for name in registry.list_built_ins(registry.LEARNERS): Config().updated({'learner.name': name})\n"
        "for name in registry.list_built_ins(registry.POLICIES):\n"
        "    Config().updated({'curriculum.policy': name})\n"
        "print(sorted({'torch', 'numpy'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("learner_name", "labels", "pretraining", "reclustering", "shared"),
    [
        ("maml", "gggg", [1, 2, 3], [], [1]),
        ("umtra", "nnnn", [], [], [1, 2, 3]),
        ("cactus", "nncc", [], [3], [1, 2]),
        ("mino", "nncc", [], [3, 4], [1, 2]),
    ],
)
def test_schedule_follows_the_learner_spec(learner_name, labels, pretraining, reclustering, shared):
    schedule = build_schedule(make_tiny_config({"learner.name": learner_name, "train.steps": 10}))
    assert [step for epoch in schedule for step in epoch.steps] == list(range(10))
    assert "".join(epoch.labels[0] for epoch in schedule) == labels
    assert [epoch.number for epoch in schedule if epoch.is_pretraining] == pretraining
    assert [epoch.number for epoch in schedule if epoch.reclusters] == reclustering
    assert [epoch.number for epoch in schedule if epoch.is_shared] == shared
