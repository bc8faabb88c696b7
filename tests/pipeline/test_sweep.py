"""A real sweep, through the command: Ray, Optuna, MLflow and a browser."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import dcml
import pipeline
from dcml.training.provenance import compute_code_fingerprint
from dcml.training.run import Run
from pipeline.store.records import SweepStore
from pipeline.sweeps.coordinator import Coordinator
from tests.helpers import (
    DCML,
    TINY_ARGUMENTS,
    find_free_port,
    is_listening,
    read_file_contents,
    read_parquet_rows,
    run_cli,
    wait_until,
)
from tests.pipeline.agreement import assert_agreement, assert_equals_uninterrupted, read_mlflow_runs
from tests.pipeline.browsing import (
    download_cp_stats,
    needs_chromium,
    read_comparison,
    read_report,
    sort_report_column,
)

pytestmark = pytest.mark.slow

ARGUMENTS = ["sweep", "policies", *TINY_ARGUMENTS, "train.steps=48", "sweep.trials=6", "sweep.seeds=2"]
ARGUMENTS += ["sweep.race_seeds=1"]
ARGUMENTS += ["sweep.noise_ratios=[0.2,0.4]", "curriculum.proxy_epochs=1"]


def start_sweep(out, **options):
    """Neither a stale RAY_ADDRESS nor the parent's thread count may reach the trials."""
    env = os.environ | {"RAY_ADDRESS": f"127.0.0.1:{find_free_port()}", "OMP_NUM_THREADS": "7"}
    env["DCML_CACHE"] = "cache"
    options["preexec_fn"] = lambda: signal.signal(
        signal.SIGINT, signal.SIG_DFL
    )  # a background job ignores it
    return psutil.Popen([DCML, *ARGUMENTS, "--out", out], env=env, cwd=out.parent, text=True, **options)


def count_run_files(out, pattern):
    return len(list(out.glob(f"runs/*/{pattern}")))


def wait_until_exited(processes, seconds=120):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return wait_until(lambda: not any(map(is_alive, processes)), seconds)


def truncate_unfinished_checkpoints(sweep_directory):
    """Ctrl-C may leave no unfinished checkpoint, so first train one epoch of the next run without one."""
    coordinator = Coordinator(SweepStore.from_directory(sweep_directory), lambda record: None)
    record = next(
        run for run in iter(coordinator.get_next_run, None) if not run.directory.has_file("checkpoint.pt")
    )
    Run(record.config.updated({"train.threads": 1}), record.directory).advance()
    paths = sweep_directory.glob("runs/*/checkpoint.pt")
    unfinished_paths = [path for path in paths if not path.with_name("result.json").exists()]
    for path in unfinished_paths:
        path.write_bytes(path.read_bytes()[:999])
    return unfinished_paths


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """One sweep that loses its driver to SIGKILL, then to Ctrl-C, and then loses a worker."""
    out, observed = tmp_path_factory.mktemp("sweep") / "out", SimpleNamespace()
    driver = start_sweep(out, stderr=subprocess.DEVNULL)
    wait_until(lambda: count_run_files(out, "outcome.json") >= 2)
    descendants = driver.children(recursive=True)
    observed.listeners, observed.cache_paths = set(), set()
    for process in (driver, *descendants):
        with suppress(psutil.NoSuchProcess):
            observed.listeners |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
            observed.cache_paths |= {
                Path(m.path) for m in process.memory_maps() if m.path.endswith("images.npy")
            }
    driver.kill()
    driver.wait()
    observed.orphans_exited = len(descendants) > 3 and wait_until_exited(
        descendants, 40
    )  # Ray's own timeout is a minute
    observed.status = run_cli("status", out).stdout

    driver, ended = start_sweep(out, stderr=subprocess.PIPE), count_run_files(out, "outcome.json")
    wait_until(lambda: count_run_files(out, "outcome.json") > ended)
    descendants = driver.children(recursive=True)
    driver.send_signal(signal.SIGINT)
    observed.interrupted = driver.communicate(timeout=120)[1], driver.returncode
    wait_until_exited(descendants)

    observed.corrupt_paths = truncate_unfinished_checkpoints(out)
    driver, ended = (
        start_sweep(out, stdout=subprocess.PIPE, stderr=subprocess.PIPE),
        count_run_files(out, "outcome.json"),
    )
    wait_until(lambda: count_run_files(out, "outcome.json") > ended)
    wait_until(lambda: all(path.with_name("outcome.json").exists() for path in observed.corrupt_paths))
    next(p for p in driver.children(recursive=True) if "Trainable" in " ".join(p.cmdline())).kill()
    observed.stdout, observed.stderr = driver.communicate(timeout=400)
    assert driver.returncode == 0, observed.stderr
    observed.out = out
    return observed


def test_the_requested_trials_agree_everywhere(sweep):
    trials = assert_agreement(sweep.out)
    assert [trial["noise_ratio"] for trial in trials] == [0.2] * 6 + [0.4] * 6
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert all((trial["steps"] == 48) == (trial["state"] == "complete") for trial in trials)


def test_it_shows_progress_and_a_table_and_none_of_rays_log(sweep):
    assert "left" in sweep.stderr and "100%" in sweep.stderr
    assert all(
        argument in sweep.stdout
        for argument in ("paper", "oracle", "gain over none", "±", "dcml ui", "dcml train")
    )
    assert "ray" not in (sweep.stdout + sweep.interrupted[0]).lower() and "Traceback" not in sweep.stderr
    assert "not finished" in sweep.status and "to come" in sweep.status
    assert (
        "interrupted" in sweep.interrupted[0]
        and "Traceback" not in sweep.interrupted[0]
        and sweep.interrupted[1] == 1
    )


def test_each_checkpoint_that_was_truncated_is_named(sweep):
    assert sweep.stderr.count("resuming from the last") == len(sweep.corrupt_paths) > 0
    assert all(str(path) in sweep.stderr for path in sweep.corrupt_paths)


def test_ray_listens_on_loopback_alone(sweep):
    addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in sweep.listeners]
    assert addresses and all(address.is_loopback for address in addresses)


def test_workers_map_the_drivers_data_cache_and_nothing_else_is_written(sweep):
    assert sorted(path.name for path in sweep.out.parent.iterdir()) == ["cache", "out"]
    assert sweep.cache_paths == set((sweep.out.parent / "cache").glob("banks/*/images.npy"))


def test_only_confirmations_see_the_test_classes(sweep):
    for path in sweep.out.glob("runs/*/result.json"):
        result = json.loads(path.read_text())
        assert (result["test_accuracy"] is None) == (result["config"]["seed"] not in (1, 2))
        assert result["hardware"] == {"device": "cpu", "precision": "fp32", "threads": 1}
    improved_count = sum(not row.is_default for row in pipeline.status(sweep.out).rows)
    assert len(read_parquet_rows(sweep.out / "confirmations.parquet")) == 2 * (2 * 4 + improved_count)


def test_the_best_config_gives_its_trials_accuracy_again(sweep, tmp_path):
    (row,) = (row for row in pipeline.status(sweep.out).rows[2:] if row.arm["curriculum.policy"] == "paper")
    run_cli("train", sweep.out / "best/noise0.4-paper.yaml", "--out", tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["val_accuracy"] == row.val_accuracy


def test_no_run_depends_on_its_worker_the_warmup_cache_or_a_crash(sweep, tmp_path):
    assert_equals_uninterrupted(sweep.out, tmp_path)


def test_mlflow_holds_tags_and_files(sweep):
    client, runs = read_mlflow_runs(sweep.out)
    parents = [run for run in runs if run.data.tags["role"] == "study"]
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    assert len(parents) == 2 and len(children) == count_run_files(sweep.out, "outcome.json")
    assert {run.data.tags["policy"] for run in children} - {"default"} == {
        "refreshed",
        "paper",
        "none",
        "oracle",
    }
    (digest,) = json.loads((sweep.out / "data.json").read_text())["digests"]

    def list_artifacts(run):
        return {file.path for file in client.list_artifacts(run.info.run_id)}

    for run in children:
        assert run.data.tags["mode"] == run.data.params["curriculum.mode"]
        assert {"checkpoint.pt", "cp_stats.parquet", "config.json"} <= list_artifacts(run)
        assert run.inputs.dataset_inputs[0].dataset.digest == digest[:32]
        assert run.data.tags["code_version"] == f"{dcml.__version__}+{compute_code_fingerprint()}"
    for run in parents:
        assert list_artifacts(run) == {"comparisons.parquet", "report.html", "schedules.png", "cp_map.png"}
        assert {"gain_over_default", "gain_over_none"} <= run.data.metrics.keys()
        assert "test accuracy, a − b" in run.data.tags["mlflow.note.content"]


def test_the_same_command_again_repeats_the_table_and_trains_nothing(sweep):
    before = read_file_contents(sweep.out / "runs")
    for arguments in ([*ARGUMENTS, "--out", "out"], ["status", "out"]):
        assert run_cli(*arguments, cwd=sweep.out.parent).stdout == sweep.stdout
    assert "another config" in run_cli(*ARGUMENTS, "seed=7", "--out", sweep.out, status=2).stderr
    assert read_file_contents(sweep.out / "runs") == before
    assert pipeline.status(sweep.out).trials.to_pylist() == read_parquet_rows(sweep.out / "trials.parquet")


@contextmanager
def serve_ui(*directories):
    """Yield the address that `dcml ui` prints."""
    port = find_free_port()
    with psutil.Popen(
        [DCML, "ui", *directories, "--port", str(port)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http\S+", server.stdout.readline())[0]
            wait_until(lambda: is_listening(port))
            yield url
        finally:
            descendants = server.children(recursive=True)
            server.terminate()
            wait_until_exited(descendants)


@pytest.fixture(scope="module")
def ui_url(sweep):
    with serve_ui(sweep.out) as url:
        yield url


def test_the_ui_answers_only_under_loopback_names(sweep, ui_url):
    ui_port = urllib.parse.urlsplit(ui_url).port

    def get_status(host):
        request = urllib.request.Request(f"http://127.0.0.1:{ui_port}/", headers={"Host": host})
        try:
            return urllib.request.urlopen(request).status
        except urllib.error.HTTPError as error:
            return error.code

    for host in (f"localhost:{ui_port}", "localhost:8080", "127.0.0.1:8080", "[::1]:8080", "localhost"):
        assert get_status(host) == 200  # an SSH tunnel has a local port of its own
    for host in (f"other.example:{ui_port}", "localhost.other.example:8080", "192.168.0.1:8080"):
        assert get_status(host) == 403
    assert "another --port" in run_cli("ui", sweep.out, "--port", ui_port, status=2).stderr


@needs_chromium
def test_printed_address_opens_on_the_methods_in_distinct_colours(sweep, ui_url, tmp_path):
    text, colours = read_comparison(ui_url, tmp_path / "mlflow.png")
    assert colours.keys() >= {"refreshed", "paper", "none", "default", "oracle"}
    assert len(set(colours.values())) == len(colours)
    assert all(
        title in text for title in ("noise 0.4", "Test accuracy", "Validation", "λ quantile", "μ_th quantile")
    )


@needs_chromium
def test_a_browser_downloads_cp_stats(sweep, ui_url, tmp_path):
    (run,) = (run for run in read_mlflow_runs(sweep.out)[1] if run.info.run_name == "noise0.4-trial000")
    download = download_cp_stats(f"{ui_url.partition('?')[0]}/{run.info.run_id}", tmp_path)
    assert download.read_bytes() == (sweep.out / "runs/noise0.4-trial000/cp_stats.parquet").read_bytes()


@needs_chromium
def test_ui_compares_several_sweeps(sweep, tmp_path):
    copy = shutil.copytree(sweep.out, tmp_path / "copy", ignore=shutil.ignore_patterns("ml*", "*.pt"))
    with serve_ui(sweep.out, copy) as url:
        _, colours = read_comparison(url, tmp_path / "mlflow.png")
    assert colours.keys() >= {"out/paper", "copy/paper"} and len(set(colours.values())) == len(colours)


@needs_chromium
def test_report_sorts_its_trials(sweep):
    descending, ascending = sort_report_column(sweep.out / "report.html", "validation")
    expected = sorted(
        f"{trial['val_accuracy']:.4f}" for trial in read_parquet_rows(sweep.out / "trials.parquet")
    )
    assert (ascending, descending) == (expected, expected[::-1])


@needs_chromium
def test_the_report_sets_the_policies_side_by_side(sweep):
    text, _ = read_report(Path(run_cli("report", sweep.out).stdout.strip()))
    for row in pipeline.status(sweep.out).rows:
        assert (
            f"{row.arm['curriculum.policy']}\t{row.trial_id[-3:]}\t{row.val_accuracy:.4f}\t{row.test}" in text
        )


def test_a_killed_driver_leaves_no_process_behind(sweep):
    assert sweep.orphans_exited
