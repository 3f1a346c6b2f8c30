import pytest

from salnet.registry import MODEL_SPECS


@pytest.fixture(autouse=True)
def _restore_registry():
    names = set(MODEL_SPECS)
    yield
    for name in MODEL_SPECS.keys() - names:
        del MODEL_SPECS[name]
