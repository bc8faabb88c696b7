"""The comparison of methods in the MLflow UI: a run of means for each method, and a saved view of them."""

import hashlib
import json
import time
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pipeline import plotting
from pipeline.store.comparisons import Method

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

_VIEW_TAG_PREFIX = "mlflow.sharedViewState."
_RATIO_VIEW_PREFIX = "methods-"
_TRIALS_VIEW = "trials"
_CONTENT_TAG = "dcml.content"  # a hash of what a method's run shows
# The UI titles a chart with its metric's name. No run that trained has these names.
_TEST_METRIC = "Test accuracy"
_CURVE_METRICS = {  # by column of metrics.parquet
    "val_accuracy": "Validation",
    "lambda_quantile": "λ quantile",
    "mu_quantile": "μ_th quantile",
    "sigma_quantile": "σ_th quantile",
    "kept_noise": "Kept noise",
}
_MAX_METHOD_COUNT = 100  # at one ratio; the UI shows no more


def write_method_runs(
    client: "MlflowClient", experiment_id: str, methods: Sequence[Method], series_names: Container[str]
) -> None:
    """Replace the `method` runs of the sweeps `series_names` by `methods`, and save a view for each ratio."""
    active_runs = client.search_runs([experiment_id], "tags.role = 'method'", max_results=10_000)
    stale_run_ids = {
        run.data.tags.get(_CONTENT_TAG): run.info.run_id
        for run in active_runs
        if run.data.tags.get("series", "") in series_names
    }
    for ratio in dict.fromkeys(method.noise_ratio for method in methods):
        ratio_methods = [method for method in methods if method.noise_ratio == ratio][:_MAX_METHOD_COUNT]
        colours = plotting.assign_method_colours([method.name for method in ratio_methods])
        for method in ratio_methods:
            content = (method.name, colours[method.name], [run.spec.name for run in method.runs.values()])
            digest = hashlib.sha256(repr(content).encode()).hexdigest()[:16]
            if not stale_run_ids.pop(digest, None):
                _create_method_run(client, experiment_id, method, colours[method.name], digest)
        charts = [_describe_chart("BAR", _TEST_METRIC)]
        charts += [_describe_chart("LINE", metric) for metric in _CURVE_METRICS.values()]
        _save_view(
            client,
            experiment_id,
            f"{_RATIO_VIEW_PREFIX}{ratio}",
            f"Methods, noise {ratio_methods[0].noise_label}",
            charts,
            searchFilter=f"tags.role = 'method' and tags.noise_ratio = '{ratio}'",
            orderByKey=f"metrics.`{_TEST_METRIC}`",
        )
    for run_id in stale_run_ids.values():
        client.delete_run(run_id)


def _create_method_run(
    client: "MlflowClient", experiment_id: str, method: Method, colour: str, digest: str
) -> None:
    from mlflow.entities import Metric, RunTag

    tags = {"role": "method", "noise_ratio": str(method.noise_ratio), "mlflow.runColor": colour}
    tags |= {"series": method.store.series} if method.store.series else {}
    tags["runs"] = ", ".join(method.store.get_full_name(run.spec.name) for run in method.runs.values())[:5000]
    run_id = client.create_run(experiment_id, tags=tags, run_name=method.name[:250]).info.run_id
    now = int(time.time() * 1000)
    results = {_TEST_METRIC: method.test.mean, "Test ci95": method.test.ci95}
    metrics = [Metric(key, value, now, 0) for key, value in results.items() if value is not None]
    for column, metric in _CURVE_METRICS.items():
        curve = method.compute_mean_curve(column)
        metrics += [Metric(metric, value, now, epoch) for epoch, value in curve.items()]
    client.set_terminated(run_id)
    client.log_batch(run_id, metrics, tags=[RunTag(_CONTENT_TAG, digest)], synchronous=True)


def save_trials_view(client: "MlflowClient", experiment_id: str) -> None:
    """Save the view of a sweep that has no tested method yet: its latest trials' curves."""
    charts = [_describe_chart("LINE", column) for column in _CURVE_METRICS]
    _save_view(
        client,
        experiment_id,
        _TRIALS_VIEW,
        "Trials",
        charts,
        searchFilter="tags.role = 'trial'",
        groupBy={
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "tag", "groupByData": "noise_ratio"}],
        },
        useGroupedValuesInCharts=False,
        runsHiddenMode="FIRST_20_RUNS",
    )


def _describe_chart(chart_type: str, metric: str) -> dict[str, Any]:
    chart: dict[str, Any] = {"uuid": metric, "type": chart_type, "metricKey": metric}
    chart |= {"metricSectionId": "dcml", "useGlobalXaxisKey": True, "useGlobalLineSmoothing": True}
    return chart | {"xAxisKey": "step", "scaleType": "linear", "range": {}}


def _save_view(
    client: "MlflowClient",
    experiment_id: str,
    key: str,
    title: str,
    charts: list[dict[str, Any]],
    **state: Any,
) -> None:
    """Store a view as the UI's "Save view" does. `state` has further entries of the UI's own state."""
    sections = [
        {"uuid": "dcml", "name": title, "display": True, "columns": 2, "cardHeight": 260},
        {"uuid": "other", "name": "Model metrics", "display": False},
    ]
    defaults = {"runsHiddenMode": "SHOW_ALL", "isAccordionReordered": True}
    content = json.dumps(defaults | {"compareRunCharts": charts, "compareRunSections": sections} | state)
    envelope = {"name": title, "createdAt": int(time.time() * 1000), "state": content}
    client.set_experiment_tag(experiment_id, _VIEW_TAG_PREFIX + key, json.dumps(envelope))


def format_page_path(experiment: "Experiment") -> str:
    """Return the address, under the server's, of the methods at the highest ratio, or else of the trials."""
    keys = [
        name.removeprefix(_VIEW_TAG_PREFIX) for name in experiment.tags if name.startswith(_VIEW_TAG_PREFIX)
    ]
    ratio_keys = [key for key in keys if key.startswith(_RATIO_VIEW_PREFIX)]
    path = f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"
    if not ratio_keys and _TRIALS_VIEW not in keys:  # format 1 saved no view
        return path
    key = max(ratio_keys, key=lambda key: float(key.removeprefix(_RATIO_VIEW_PREFIX)), default=_TRIALS_VIEW)
    return f"{path}&compareRunsMode=CHART&viewStateShareKey={quote(key)}"
