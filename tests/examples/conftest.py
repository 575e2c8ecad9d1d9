import anyio
import pytest

from examples import database


@pytest.fixture
def buckets(tmp_path, monkeypatch):
    """Keeps the database example's buckets in a temporary folder, and lists them."""
    monkeypatch.setattr(database, "BUCKETS", anyio.Path(tmp_path))
    return lambda: {path.name for path in tmp_path.iterdir()}
