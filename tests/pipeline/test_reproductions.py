"""The paper's figures: the sweeps that each plans, and real runs of them on small data."""

import json
import re

import numpy as np
import pyarrow.csv
import pytest
from matplotlib.text import Text
from PIL import Image
from scipy import stats

import pipeline
from dcml.seeding import create_rng
from pipeline.reproductions import cost
from pipeline.reproductions.driver import draw_figure
from pipeline.reproductions.plan import load_plan
from tests.helpers import read_file_contents, read_parquet_rows, run_cli
from tests.pipeline.agreement import read_mlflow_runs

pytestmark = pytest.mark.slow

NAMES = ("fig1", "fig2", "fig3", "table4", "entropy", "heads", "unsupervised")


def get_arguments(name, root, out):
    small = [f"data.root={root}", "train.precision=fp32"]
    small += (
        ["reproduce.data=[food101]", "reproduce.methods=[rnnp,ours]"]
        if name == "table4"
        else ["data.name=glyphs"]
    )
    if name in ("heads", "unsupervised"):
        small += ["train.steps=3"]
    if name == "fig3":
        small += ["sweep.noise_ratios=[0.1,0.5]", "reproduce.real_noise=[food101]"]
    return ["reproduce", name, *small, "--budget", "smoke", "--out", out]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Food-101's layout, with 25 classes of coloured squares."""
    directory = tmp_path_factory.mktemp("data") / "food-101"
    rng = create_rng("test")
    lists = {f"dish{i:02}": [f"dish{i:02}/{j}" for j in range(8)] for i in range(25)}
    for name, images in lists.items():
        (directory / "images" / name).mkdir(parents=True)
        for image, colour in zip(
            images, rng.integers(200, size=3) + rng.integers(56, size=(8, 3)), strict=True
        ):
            Image.new("RGB", (20, 20), tuple(colour)).save(directory / "images" / f"{image}.jpg")
    (directory / "meta").mkdir()
    for split in ("train", "test"):
        (directory / "meta" / f"{split}.json").write_text(json.dumps(lists))
    return directory.parent


@pytest.fixture(scope="module")
def out(root, tmp_path_factory):
    out = tmp_path_factory.mktemp("figures")
    for name in NAMES:
        run_cli(*get_arguments(name, root, out))
    return out


def read_results(out, pattern):
    return [json.loads(path.read_text()) for path in sorted(out.glob(f"series/{pattern}/result.json"))]


@pytest.mark.parametrize("name", NAMES)
def test_each_figure_has_its_four_files(name, out):
    assert Image.open(out / f"{name}.png").width > 1000
    assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    table = read_parquet_rows(out / f"{name}.parquet")
    assert table == pyarrow.csv.read_csv(out / f"{name}.csv", convert_options=options).to_pylist()
    assert any(row["ci95"] for row in table)


@pytest.mark.parametrize(
    ("point", "runs", "policy", "mode", "whole_class_epochs"),
    [
        (("left", "plain", 0.5), "fig3-plain/runs/noise0.5-seed?", "refreshed", "none", 0),
        (("left", "paper", 0.1), "fig3-paper/runs/noise0.1-trial*-seed?", "paper", "dcml", 0),
        (("left", "ours", 0.5), "fig3-ours/runs/noise0.5-trial*-seed?", "refreshed", "dcml", "auto"),
        (("left", "oracle", 0.1), "fig3-ours/runs/noise0.1-oracle-seed?", "refreshed", "oracle", "auto"),
        (("right", "ecl", None), "fig3-food101/runs/noise0.0-arm1-seed?", "refreshed", "ecl", "auto"),
        (("right", "none", None), "fig3-food101/runs/noise0.0-none-seed?", "refreshed", "none", "auto"),
    ],
)
def test_a_point_of_fig3_is_the_mean_of_its_runs(point, runs, policy, mode, whole_class_epochs, out):
    (row,) = (
        r
        for r in read_parquet_rows(out / "fig3.parquet")
        if (r["panel"], r["method"], r["noise_ratio"]) == point
    )
    results = read_results(out, runs)
    for config in (result["config"] for result in results):
        assert (config["curriculum"]["policy"], config["curriculum"]["mode"]) == (policy, mode)
        assert config["train"]["whole_class_epochs"] == whole_class_epochs
        assert config["task"]["shots"] == row["shots"] == {"left": 1, "right": 5}[point[0]]
    accuracies = [result["test_accuracy"] for result in results]
    assert (row["test_accuracy"], row["seeds"]) == (pytest.approx(np.mean(accuracies)), 2)
    assert row["ci95"] == pytest.approx(stats.t.ppf(0.975, 1) * stats.sem(accuracies))


def test_a_table_has_its_runs_and_the_published_accuracies(out):
    baseline, ours = read_parquet_rows(out / "table4.parquet")
    assert (baseline["method"], baseline["printed"], ours["method"], ours["printed"]) == (
        "rnnp",
        0.3267,
        "ours",
        None,
    )
    results = read_results(out, "table4-real-food101-rnnp/runs/*-seed?")
    assert baseline["test_accuracy"] == pytest.approx(
        np.mean([result["test_accuracy"] for result in results])
    )
    assert {(r["config"]["learner"]["name"], r["config"]["eval"]["support_noise"]) for r in results} == {
        ("rnnp", 0.4)
    }


def test_every_method_of_a_table_or_of_fig3_has_the_same_budget(tmp_path):
    spaces = load_plan("table1", "laptop", {"data.root": tmp_path}).spaces
    assert len(spaces) == 3 * 2 * 11 and spaces["symmetric-omniglot-ct"].ratios == (0.38,)
    added = load_plan("fig3", "laptop", {"reproduce.methods": ["ideal"]}).spaces["ideal"]
    assert {
        (space.trial_count, space.base.train.steps, space.seeds) for space in (*spaces.values(), added)
    } == {(6, 400, (1, 2, 3))}


def test_custom_data_gets_a_figures_noise(tmp_path):
    spaces = load_plan("fig3", "smoke", {"data.path": tmp_path, "data.root": tmp_path}).spaces
    assert (spaces["ours"].base.data.name, spaces["ours"].ratios) == ("custom", (0.1, 0.2, 0.3, 0.4, 0.5))
    assert spaces["cifar100n"].base.data.path is None
    assert load_plan("entropy", "smoke", {"data.path": tmp_path}).spaces["wct"].ratios == (0, 0.15, 0.3)


def test_fig2_follows_the_runs_epochs(out):
    curves = [read_parquet_rows(path) for path in out.glob("series/fig2-paper/runs/*/metrics.parquet")]
    rows = [
        r
        for r in read_parquet_rows(out / "fig2.parquet")
        if (r["method"], r["measure"]) == ("paper", "train_loss")
    ]
    expected = np.mean([[row["train_loss"] for row in curve] for curve in curves], 0)
    assert [row["value"] for row in rows] == pytest.approx(expected) and len(rows) == 3


def test_fig1_groups_its_pairs_by_the_thresholds_that_it_draws(out):
    pairs = read_parquet_rows(out / "fig1_pairs.parquet")
    assert len(pairs) == 100 * 99 and {pair["group"] for pair in pairs} == {"easy", "similar", "noisy"}
    for pair in pairs:
        hard = "similar" if pair["sigma"] < pair["sigma_threshold"] else "noisy"
        assert pair["group"] == ("easy" if pair["mu"] < pair["mu_threshold"] else hard)


def test_each_figure_is_one_mlflow_experiment_with_a_run_for_each_of_its_runs(out):
    runs = [run for run in read_mlflow_runs(out)[1] if run.data.tags["role"] not in ("study", "method")]
    assert sorted(run.info.run_name for run in runs) == sorted(
        f"{path.parts[-3]}-{path.name}" for path in out.glob("series/*/runs/*")
    )
    assert {run.info.status for run in runs} <= {"FINISHED", "KILLED"}
    assert len({(run.info.experiment_id, run.data.tags["series"][:4]) for run in runs}) == len(NAMES)


def test_the_same_command_again_trains_nothing_and_another_is_rejected(root, out):
    before = read_file_contents(out / "series")
    table = read_parquet_rows(out / "fig3.parquet")
    (out / "fig3.parquet").unlink()
    process = run_cli(*get_arguments("fig3", root, out))
    assert (
        "fig3.png" in process.stdout
        and not process.stderr
        and read_parquet_rows(out / "fig3.parquet") == table
    )
    assert (
        "another config" in run_cli(*get_arguments("fig3", root, out), "--budget", "laptop", status=2).stderr
    )
    assert "other work" in run_cli("demo", "--out", out, status=2).stderr
    assert read_file_contents(out / "series") == before and pipeline.status(out).finished


def test_an_edited_csv_is_kept(root, out):
    path = out / "fig1.csv"
    original_content = path.read_bytes()
    path.write_bytes(b"edited")
    messages = run_cli(*get_arguments("fig1", root, out)).stderr
    content = path.read_bytes()
    path.write_bytes(original_content)
    assert content == b"edited" and "fig1.csv was edited" in messages


def test_a_users_file_of_the_figures_name_is_not_overwritten(root, tmp_path):
    (tmp_path / "fig2.png").write_text("mine")
    assert "already holds fig2.png" in run_cli(*get_arguments("fig2", root, tmp_path), status=2).stderr


def test_all_missing_data_is_named_before_any_training(tmp_path):
    keys = [
        "data.name=mini_imagenet",
        f"data.root={tmp_path}",
        "reproduce.real_noise=[food101,mini_webvision]",
    ]
    message = run_cli("reproduce", "fig3", *keys, "--out", tmp_path / "out", status=2).stderr
    assert all(name in message for name in ("mini_imagenet", "food-101", "webvision"))
    assert not list(tmp_path.iterdir())


def test_fig3_takes_the_papers_data_where_the_user_has_it(tmp_path):
    def list_datasets(budget):
        spaces = load_plan("fig3", budget, {"data.root": tmp_path}).spaces.values()
        return {(space.base.data.name, space.base.data.image_size) for space in spaces}

    assert list_datasets("laptop") == {("omniglot", "auto"), ("cifar100n", "auto")}
    for directory in ("mini_imagenet", "webvision"):
        (tmp_path / directory).mkdir()
    assert list_datasets("laptop") == {("mini_imagenet", 32), ("cifar100n", "auto"), ("mini_webvision", 32)}
    assert {size for _, size in list_datasets("paper")} == {"auto"}


def test_the_paper_budget_is_the_published_protocol():
    spaces = load_plan("fig3", "paper", {}).spaces
    config = load_plan("fig2", "paper", {}).spaces["paper"].base
    assert (
        config.train.steps,
        config.count_steps_through(config.proxy_epochs),
        config.count_steps_through(1),
    ) == (
        40_000,
        5000,
        2500,
    )
    assert (config.model.width, config.model.norm, config.train.tasks, config.train.learning_rate) == (
        64,
        "batch",
        8,
        0.001,
    )
    assert (config.whole_class_epochs, config.train.augment, config.train.optimiser) == (0, "none", "adam")
    assert (spaces["paper"].search, spaces["paper"].trial_count) == (
        spaces["ours"].search,
        spaces["ours"].trial_count,
    )
    assert (
        spaces["ours"].ratios == (0.1, 0.2, 0.3, 0.4, 0.5)
        and "curriculum.proxy_epochs" in spaces["ours"].search
    )


def test_the_cost_counts_every_run_and_both_kinds_of_step(monkeypatch):
    plan = load_plan("fig3", "paper", {"data.name": "glyphs", "model.width": 4, "reproduce.real_noise": []})
    assert re.search(
        r"195 runs, whose steps take [\d.]+ hours", cost.describe_cost(plan.spaces.values(), plan.resources)
    )
    monkeypatch.setattr(cost, "_measure_step_seconds", lambda config: (0.36, 3.6))
    assert "4,965.0 hours" in cost.describe_cost(
        plan.spaces.values(), plan.resources
    )  # 105 × (3 + 10) + 90 × 40


@pytest.mark.parametrize("budget", ["smoke", "laptop"])
def test_the_figure_names_its_data_and_whether_it_proves_anything(budget, out):
    plan = load_plan("fig3", budget, {"data.name": "glyphs", "reproduce.real_noise": ["food101"]})
    figure = draw_figure(plan, {"": read_parquet_rows(out / "fig3.parquet")})
    text = " ".join(" ".join(artist.get_text().split()) for artist in figure.findobj(Text))
    assert "this is glyphs" in text and "also has CIFAR-100N and miniWebVision" in text
    assert ("too short to prove anything" in text) == (budget == "smoke")
