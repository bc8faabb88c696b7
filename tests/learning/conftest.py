import pytest
import torch


@pytest.fixture(autouse=True)
def _set_single_thread():
    """Rounding depends on the thread count, and an earlier test may have changed it."""
    torch.set_num_threads(1)
