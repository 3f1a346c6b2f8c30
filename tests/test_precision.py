import pytest
import torch
import torch.nn.functional as F

from salnet._internal.precision import mixed_precision

CPU = torch.device("cpu")


def assert_relatively_close(actual, expected):
    assert (actual.float() - expected).norm() <= 0.02 * expected.norm()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attn_mask": None, "dropout_p": 0.0},
        {"attn_mask": torch.eye(9, dtype=torch.bool)},
        {"is_causal": True},
        {"scale": 0.01},
    ],
)
def test_attention_in_bfloat16_is_that_of_float32(options):
    inputs = torch.randn(3, 2, 4, 9, 16, generator=torch.Generator().manual_seed(0))
    with mixed_precision(CPU, torch.bfloat16):
        result = F.scaled_dot_product_attention(*inputs, **options)
    assert_relatively_close(result, F.scaled_dot_product_attention(*inputs, **options))


@pytest.mark.parametrize("groups", [1, 8])
def test_convolutions_in_bfloat16_have_the_gradients_of_float32(groups):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(8, 8, 5, 2, groups=groups), torch.randn(2, 8, 13, 13)
    gradients = []
    for dtype in (torch.bfloat16, None):
        with mixed_precision(CPU, dtype):
            y = conv(x.requires_grad_())
        assert y.dtype == (dtype or torch.float32)
        gradients.append(torch.autograd.grad(y.square().sum(), [x, conv.weight]))
    for actual, expected in zip(*gradients, strict=True):
        assert_relatively_close(actual, expected)
