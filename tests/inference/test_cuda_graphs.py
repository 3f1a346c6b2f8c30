from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import salnet
from salnet.backends.cuda_graphs import CudaGraphRunner
from salnet.backends.folding import InferenceModel
from salnet.backends.handle import resolve_model
from tests.scenes import create_tiny_model, generate_scene


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")
@pytest.mark.parametrize("name", ["lc3net", "sri-net"])
def test_replayed_graphs_give_the_cpus_maps(name):
    model = create_tiny_model(name)
    predictors = [salnet.Predictor(model, device=d, backend="torch") for d in ("cuda", "cpu")]
    for seed in range(4):
        pixels = generate_scene(seed)[0]
        stack = [pixels // 2, pixels] if name == "sri-net" else None
        actual, expected = (predictor(pixels, stack).saliency for predictor in predictors)
        assert np.abs(actual - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("name", "options"), [("lc3net", {}), ("lc3net", {"encoder": "test_vit"}), ("sri-net", {})]
)
def test_networks_never_read_a_value_back(name, options):
    """A capture fails if the host waits for a result, and so does the meta device."""
    network = InferenceModel(resolve_model(create_tiny_model(name, **options))).to("meta")
    images = torch.empty(2, 3, 64, 64, device="meta")
    stacks = [images[:, None], torch.ones(2, 1, dtype=torch.bool, device="meta")]
    assert network(images, *stacks * (name == "sri-net"))[0].shape == (2, 1, 64, 64)


def test_recurring_shapes_are_replayed_into_results_of_their_own(monkeypatch):
    """With a fake CUDA that, like a graph, reruns on the buffers it was captured with."""
    calls = []

    def network(x):
        calls.append((x, 2 * x))
        return [calls[-1][1]]

    @contextmanager
    def capture(graph, **_):
        yield
        x, y = calls[-1]
        graph.replay = lambda: torch.mul(x, 2, out=y)

    fakes = dict.fromkeys(["Stream", "CUDAGraph", "current_stream"], Mock)
    fakes |= {"device": nullcontext, "stream": nullcontext, "graph": capture}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    runner = CudaGraphRunner(network, torch.device("cpu"))
    inputs = [torch.rand(size) for size in [1, 2, 3, 4, 5, 6] * 5]
    results = [runner(x)[0] for x in inputs]
    torch.testing.assert_close(results, [2 * x for x in inputs])
    # Four shapes are run, warmed up and captured; two get no graph.
    assert len(calls) == 4 * 3 + 2 * 5

    monkeypatch.setattr(torch.cuda, "graph", Mock(side_effect=RuntimeError("cannot capture")))
    runner = CudaGraphRunner(network, torch.device("cpu"))
    torch.testing.assert_close([runner(x)[0] for x in inputs], results)
