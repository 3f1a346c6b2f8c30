import pytest

from salnet.backends.registry import BACKENDS, register_backend


@pytest.fixture
def predict(cli, tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: cli("predict", "--model", tiny_checkpoint, *args)


class RedBackend:
    """A fake network to which red is salient. It counts the images that it is given."""

    batch_size = 2
    image_count = 0

    def __init__(self, model, options):
        pass

    def __call__(self, inputs):
        RedBackend.image_count += len(inputs.images)
        return [40 * (inputs.images[:, :1] - inputs.images[:, 1:].max(1, keepdims=True))]


@pytest.fixture
def red_backend():
    RedBackend.image_count = 0
    yield register_backend("red", cpu_only=True)(RedBackend)
    del BACKENDS["red"]


@pytest.fixture
def predict_red(predict, red_backend):
    return lambda *args: predict("--backend", "red", *args)
