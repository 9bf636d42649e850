import pytest


@pytest.fixture(autouse=True)
def without_the_embedding_model(monkeypatch):
    """So that these tests give the same answers, and download nothing, where the `embed` extra is installed."""
    monkeypatch.setattr("shoal.memory.clusters.find_spec", lambda _: None)
