"""Each kernel against its reference: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

from salnet.kernels import is_triton_usable, ops, reference

triton = pytest.importorskip("triton")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"


def create_uniform(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [(1, 1), (37, 161)])
@pytest.mark.parametrize("weight_channels", [1, 3])
def test_slice_distances(size, weight_channels):
    images, weights = (
        create_uniform(2, 3, *size),
        create_uniform(2, weight_channels, *size, dtype=torch.float16),
    )
    stacks = create_uniform(2, 6, *size, 3).movedim(4, 2)[:, ::2]
    expected = reference.slice_distances(images, stacks, weights)
    torch.testing.assert_close(ops.slice_distances(images, stacks, weights), expected)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("pixels", [1, 5001])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_overlap_sums_and_gradient(pixels, dtype):
    logits = ((create_uniform(pixels, 3, dtype=dtype).T * 2 - 1) ** 5 * 100).requires_grad_()
    target, upstream = create_uniform(3, 2 * pixels)[:, ::2], create_uniform(3, 3).T
    results = [f(logits, target) for f in (ops.overlap_sums, reference.overlap_sums)]
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(r, logits, upstream) for r in results))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [(1, 1), (37, 161)])
def test_block_histograms(size):
    maps = (create_uniform(3, *size[::-1]) * 400).clamp_max(255).byte().mT
    masks = (create_uniform(6, *size) > 0.6)[::2]
    split_points = torch.tensor([[1, 20, 37], [1, 9, 30]], dtype=torch.int32, device=DEVICE).T
    counts = ops.block_histograms(maps, masks, split_points)
    torch.testing.assert_close(counts, reference.block_histograms(maps, masks, split_points))
    from_pillow = (masks.byte() * 255).view(torch.bool)
    torch.testing.assert_close(ops.block_histograms(maps, from_pillow, split_points), counts)
    lower_left = maps[1, 20:, :9][masks[1, 20:, :9]]
    assert counts[1, 2, 1].tolist() == lower_left.bincount(minlength=256).tolist()


@pytest.mark.gpu
def test_operators_are_registered_for_autograd_and_compile():
    checks = torch.library.opcheck(
        ops.overlap_sums, (create_uniform(2, 9).requires_grad_(), create_uniform(2, 9))
    )
    inputs = create_uniform(2, 3, 4, 5), create_uniform(2, 2, 3, 4, 5), create_uniform(2, 1, 4, 5)
    checks |= torch.library.opcheck(ops.slice_distances, inputs)
    inputs = (
        create_uniform(2, 4, 5).byte(),
        create_uniform(2, 4, 5) > 0.5,
        create_uniform(2, 2).int(),
    )
    checks |= torch.library.opcheck(ops.block_histograms, inputs)
    assert set(checks.values()) == {"SUCCESS"}


def test_triton_is_used_only_where_its_driver_starts():
    assert is_triton_usable() == torch.cuda.is_available()


def test_kernels_in_the_interpreter(tmp_path):
    report = tmp_path / "report.xml"
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-m", "gpu", __file__]
    command += ["--junit-xml", report]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    cases = ElementTree.parse(report).iter("testcase")
    outcomes = [(case.get("name").partition("[")[0], case.find("skipped")) for case in cases]
    expected = {
        name
        for name, function in globals().items()
        if name.startswith("test_") and pytest.mark.gpu.mark in getattr(function, "pytestmark", [])
    }
    assert set(outcomes) == {(name, None) for name in expected}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    "name", ["slice_distances", "overlap_sums", "overlap_sums_backward", "block_histograms"]
)
def test_kernels_compile_for_gpus(name, architecture):
    from triton.backends.compiler import GPUTarget

    from salnet.kernels import triton_kernels

    kernel = getattr(triton_kernels, name)
    ranks = {"image": 4, "stack": 5, "weight": 4, "logit": 2, "target": 2, "map": 3, "mask": 3}
    types = {f"{key}_strides": ("i32",) * rank for key, rank in ranks.items()}
    types |= dict.fromkeys(["slices", "width", "pixels"], "i32")
    types |= {"logits": "*bf16", "gradient": "*bf16", "CHANNELS": "constexpr", "BLOCK": "constexpr"}
    types |= {"maps": "*u8", "masks": "*u8", "cuts": "*i32", "counts": "*i32"}
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    constants = {k: v for k, v in {"CHANNELS": 3, "BLOCK": ops.BLOCK}.items() if k in signature}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(
        source, target=GPUTarget("cuda", architecture, 32), options=ops.OPTIONS
    )
    assert f"sm_{architecture}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
