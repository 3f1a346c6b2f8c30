import shutil
import threading

import pytest
from huggingface_hub import constants

from tests.checkpoints.fake_hub import FakeHub
from tests.scenes import create_tiny_model


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """With the complete decoder, so that these tests store every kind of layer."""
    directory = tmp_path_factory.mktemp("tiny-complete")
    create_tiny_model().save_pretrained(directory)
    return directory


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny_checkpoint):
    with FakeHub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.002], daemon=True).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        monkeypatch.setenv("HF_TOKEN", "mine")
        hub.files = {path.name: path.read_bytes() for path in tiny_checkpoint.iterdir()}
        hub.commit("them/tiny", hub.files)
        yield hub
        hub.shutdown()


@pytest.fixture
def directory(tiny_checkpoint, tmp_path):
    """A checkpoint that the test may change."""
    return shutil.copytree(tiny_checkpoint, tmp_path / "model")
