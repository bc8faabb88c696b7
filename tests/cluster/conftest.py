import pytest

from tests.cluster.hosts import require_isolation


@pytest.fixture(scope="session", autouse=True)
def _require_isolation():
    require_isolation()
