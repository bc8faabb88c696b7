"""The functions behind the `dcml` commands. docs/python.md has examples."""

from dcml.errors import InputError, RunError
from pipeline.commands.audit import audit
from pipeline.commands.bounds import bounds
from pipeline.commands.compare import compare
from pipeline.commands.demo import demo
from pipeline.commands.evaluate import evaluate
from pipeline.commands.export import export
from pipeline.commands.predict import predict
from pipeline.commands.report import report
from pipeline.commands.reproduce import reproduce
from pipeline.commands.status import status
from pipeline.commands.sweep import sweep
from pipeline.commands.train import train
from pipeline.commands.ui import ui

__all__ = [
    "InputError",
    "RunError",
    "audit",
    "bounds",
    "compare",
    "demo",
    "evaluate",
    "export",
    "predict",
    "report",
    "reproduce",
    "status",
    "sweep",
    "train",
    "ui",
]
