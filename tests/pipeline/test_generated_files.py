"""A repeated command updates its own output files, and never a user's edit."""

import pytest

from dcml.schema import unflatten_dict
from dcml.storage import StorageDirectory
from dcml.training import files
from pipeline.generated_files import EditedFileError, write_generated_file
from pipeline.store import exports
from pipeline.store.summary import Summary
from tests.pipeline.simulation import create_store, simulate_sweep


def test_only_generated_content_is_overwritten(tmp_path):
    directory = StorageDirectory(tmp_path)
    for content in (b"first", b"second", b"third"):
        write_generated_file(directory, "answers.csv", content)
    assert directory.read("answers.csv") == b"third" and directory.list_entries() == ["answers.csv"]
    for name in ("answers.csv", "unrelated.csv"):
        directory.write(name, b"by the user")
        with pytest.raises(EditedFileError, match=name):
            write_generated_file(directory, name, b"third")
        assert directory.read(name) == b"by the user"


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
def test_an_extended_sweep_updates_its_best_config_unless_edited(is_edited, is_format_1, tmp_path, caplog):
    def run_sweep(trial_count):
        store = create_store(tmp_path, overrides={"sweep.trials": trial_count, "sweep.seeds": 0})
        simulate_sweep(store, lambda record, epoch: 0.5 + ("trial001" in record.spec.name) / 10, workers=1)
        for trial in store.list_trials(0.4):
            trial.directory.write_json(
                files.CONFIG, unflatten_dict(trial.config_values | {"train.device": "cpu"})
            )
        exports.write_results(store)
        return Summary(store).best(0.4)

    path = run_sweep(1)
    if is_format_1:
        path.with_name(f".{path.name}.sha256").unlink()
    edited_text = path.read_text().replace("steps: 800", "steps: 8000")
    if is_edited:
        path.write_text(edited_text)
    run_sweep(2)
    assert ("is not overwritten" in caplog.text) == is_edited
    if is_edited:
        assert path.read_text() == edited_text
    else:
        assert path.read_text().startswith("# noise0.4-trial001")
