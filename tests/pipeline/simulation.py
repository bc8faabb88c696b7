"""A sweep with synthetic learning curves, for testing the driver's decisions without Ray."""

from dcml.training import files, outputs
from pipeline.inputs.sweeps import load_space
from pipeline.store.records import SweepStore
from pipeline.sweeps.coordinator import Coordinator
from trainables.messages import TrialReport

EPOCH_SECONDS = 10.0


def create_store(out, space="dcml", overrides=None):
    store = SweepStore.from_definition(
        out, load_space(space, {"sweep.noise_ratios": [0.4]} | (overrides or {}))[0]
    )
    store.save_definition()
    return store


def compute_peaked_accuracy(record, epoch):
    """Return an accuracy that is constant during the warm-up, and then highest at λ = 0.75."""
    config = record.config
    if not config.curriculum.uses_proxies or epoch <= config.proxy_epochs:
        return 0.5 + config.seed % 10 / 100
    return 0.9 - abs(get_lambda(record) - 0.75) + (config.seed % 10) ** 2 / 1000


def get_lambda(record):
    """Return the λ that a simulated run applies."""
    return 0.6 if record.config.curriculum.lambda_ == "auto" else record.config.curriculum.lambda_


def simulate_step(record, curve):
    """Write the files of one step of the trainable, and return its report."""
    metrics = list(record.metrics)
    stopped = record.directory.has_file(files.STOP)
    if not stopped and (epoch := len(metrics) + 1) <= record.config.epochs:
        if (accuracy := curve(record, epoch)) is None:
            return TrialReport(done=True, failure="the loss was not finite")
        metrics.append(
            {"epoch": epoch, "steps": record.config.count_steps_through(epoch), "val_accuracy": accuracy}
        )
        if record.schedule[epoch - 1].subject:
            metrics[-1] |= {
                "subject": record.schedule[epoch - 1].subject.index,
                "lambda_quantile": get_lambda(record),
            }
        outputs.write_metrics(record.directory, metrics)
    if done := stopped or len(metrics) == record.config.epochs:
        test_accuracy = metrics[-1]["val_accuracy"] if record.spec.is_tested else None
        hardware = {"threads": 1, "precision": "fp32"}
        record.directory.write_json(
            files.RESULT,
            {
                "config": {},
                **metrics[-1],
                "train_seconds": 1.0,
                "test_accuracy": test_accuracy,
                "test_fingerprint": {"examples": record.config.data.name, "pixels": "", "image_size": 28},
                "hardware": hardware,
            },
        )
    return TrialReport(done=done, metrics=metrics, busy_seconds=EPOCH_SECONDS)


def simulate_sweep(
    store,
    curve=compute_peaked_accuracy,
    workers=2,
    steps=None,
    on_change=lambda record: None,
    time_limit=None,
):
    """Run the sweep to completion, or abandon it after `steps` steps."""
    coordinator = Coordinator(store, on_change, time_limit)
    running = []
    step_count = 0
    while step_count != steps and (running or coordinator.has_work()):
        while len(running) < workers and (record := coordinator.get_next_run()):
            running.append(record)
        if not running:  # the time limit has just ended the sweep
            continue
        record = running.pop(0)
        coordinator.handle_report(record, simulate_step(record, curve))
        if not record.outcome:
            running.append(record)
        step_count += 1
    return store
