import gc
import os
from pathlib import Path

import pytest
import torch

from tests import scenes

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Read by the test processes, which start later: idle threads must not spin on a shared core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(100_000)  # a full collection visits every object that torch and timm define

REQUIRED_VARIABLES = {
    "data": ("SALNET_DATA", "the directory of datasets"),
    "reference": ("SALNET_REFERENCE", "the directory of reference values"),
    "network": ("SALNET_NETWORK", "1, if the Hugging Face Hub is reachable"),
    "slow": ("SALNET_SLOW", "1"),
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET")
    ):
        pytest.skip("needs a GPU; another test runs the kernels in Triton's interpreter")
    for marker, (variable, value) in REQUIRED_VARIABLES.items():
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"set {variable} to {value}")


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    os.environ["SALNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def data():
    return Path(os.environ["SALNET_DATA"])


@pytest.fixture
def reference():
    return Path(os.environ["SALNET_REFERENCE"])


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    # Building and folding take time for each module, and the complete decoder has a thousand.
    scenes.create_tiny_model(fcb=False, stages=1).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_sri_checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny-sri")
    scenes.create_tiny_model("sri-net").save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny(tiny_checkpoint):
    from salnet import Predictor

    return Predictor(tiny_checkpoint, device="cpu", backend="torch")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit status, stdout and stderr."""
    from salnet.cli import main

    def run(*args):
        capsys.readouterr()
        return main([str(arg) for arg in args]), *capsys.readouterr()

    return run


def patch_bfloat16_support(patch, is_supported):
    # torch 2.11, on which the GPU tests also run, may lack the function.
    capabilities = {**getattr(torch.cpu, "get_capabilities", dict)(), "avx512_bf16": is_supported}
    patch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)


@pytest.fixture(scope="session", autouse=True)
def _disable_bfloat16():
    """Tolerances are those of float32, whatever the CPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch_bfloat16_support(patch, False)
        yield


@pytest.fixture
def enable_bfloat16(monkeypatch):
    """A function that makes the CPU report bfloat16 for the rest of the test."""
    return lambda: patch_bfloat16_support(monkeypatch, True)
