"""Sweep directories as format 1 wrote them: no provenance.json, no checksums, and the runs given."""

from dcml.training import files
from pipeline.inputs.sweeps import load_space
from pipeline.store.definition import keep_format_1_rules
from pipeline.store.records import RunOutcome, SweepStore
from tests.pipeline.simulation import compute_peaked_accuracy, simulate_step


def write_format_1_sweep(directory, space_source, overrides, specs):
    space, _ = load_space(space_source, {"sweep.noise_ratios": [0.4]} | overrides)
    store = SweepStore(directory, keep_format_1_rules(space), "old")
    store.save_definition()
    for spec in specs:
        record = store.add_run(spec)
        while not record.directory.has_file(files.RESULT):
            record.metrics = simulate_step(record, compute_peaked_accuracy).metrics
        record.record_outcome(RunOutcome("complete", record.directory.read_json(files.RESULT)))
    return SweepStore.from_directory(directory)
