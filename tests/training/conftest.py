import pytest


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    """A plot takes longer than most runs here. Runs in module fixtures still draw theirs."""
    monkeypatch.setattr("salnet.training.report.find_spec", lambda _: None)
