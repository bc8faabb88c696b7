"""Trials that fail in plug-in code, and nodes whose environment differs from the driver's."""

from dcml.storage import StorageDirectory
from dcml.training.input_pins import InputPins
from dcml.training.inputs import load_inputs
from tests.cluster.launcher import ROOT
from tests.fake_gpus import install_fake_gpus
from tests.helpers import TINY_ARGUMENTS, make_tiny_config, run_cli
from tests.pipeline.agreement import assert_agreement
from trainables import probe

FAILING_BODIES = {
    "raising": "raise KeyError('my own mistake')",
    "greedy": "torch.empty(1 << 50)",
    "killed": "os.kill(os.getpid(), 9)",  # simulates the kernel's OOM killer
}
LEARNER_TEMPLATE = """import os, torch
from dcml.learners.base import Learner
class Method(Learner):
    def compute_logits(self, *args, **options): {}
"""


def test_trial_exception_or_oom_fails_only_that_trial_and_records_the_cause(tmp_path):
    (package := tmp_path / "faulty-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[dcml.learners]\n" + "".join(f"{n} = {n}\n" for n in FAILING_BODIES)
    )
    for name, body in FAILING_BODIES.items():
        (tmp_path / f"{name}.py").write_text(LEARNER_TEMPLATE.format(body))
    (tmp_path / "space.yaml").write_text(f"search: {{learner.name: [maml, {', '.join(FAILING_BODIES)}]}}")
    arguments = [*TINY_ARGUMENTS, "sweep.trials=4", "sweep.seeds=0", "--out", tmp_path / "out"]
    run_cli("sweep", tmp_path / "space.yaml", *arguments, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    failures = {trial["learner.name"]: trial["failure"] for trial in assert_agreement(tmp_path / "out")}
    assert failures["maml"] is None and failures["raising"] == "KeyError: 'my own mistake'"
    assert "allocate memory" in failures["greedy"] and "died 4 times" in failures["killed"]


def test_check_node_reports_every_unmet_requirement(tmp_path):
    (storage := StorageDirectory(tmp_path / "storage")).write("mark", b"the token")
    versions = probe.get_versions()
    config = make_tiny_config()
    requirements = probe.NodeRequirements(
        versions,
        [config],
        [load_inputs(config).digest],
        InputPins(),
        probe.StorageMarker(storage, "mark", "token"),
        False,
    )
    assert probe.check_node(requirements) == [] and storage.list_entries() == ["mark"]
    mismatched_requirements = requirements._replace(
        versions=versions | {"torch": "1.0", "my-parts": "2"},
        configs=[config, make_tiny_config({"data.name": "custom", "data.path": str(tmp_path / "photos")})],
        digests=["another"],
        storage=probe.StorageMarker(storage, "mark", "another"),
    )
    causes = [
        "the driver's is 1.0",
        "my-parts is missing",
        "copy of glyphs differs",
        "no directory",
        "does not share",
    ]
    assert all(
        cause in error for cause, error in zip(causes, probe.check_node(mismatched_requirements), strict=True)
    )


def test_check_node_reports_each_gpu_that_the_pytorch_build_does_not_support(monkeypatch):
    install_fake_gpus(monkeypatch, ["A100", "V100"])
    (error,) = probe.check_node(probe.NodeRequirements({}, [], [], InputPins(), None, gpu=True))
    assert "V100 is sm_70" in error and "sm_75" in error
