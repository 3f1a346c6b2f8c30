"""Each layer against its equation, written out with functional calls."""

import pytest
import torch
import torch.nn.functional as F

import salnet
from salnet.layers import CoarseSaliencyNetwork
from salnet.layers.conv import resize_by_matmul


def ready(layer):
    torch.manual_seed(0)
    for name, tensor in layer.state_dict().items():
        if ".bn." in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else tensor.normal_(
                0, 0.1
            )
    return layer.double().eval()


def gamma(block, x, k=3, dilation=1):
    assert block.conv.weight.shape[2:] == (k, k)
    x = F.conv2d(x, block.conv.weight, padding="same", dilation=dilation)
    bn = block.bn
    x = (x.movedim(1, -1) - bn.running_mean) / (bn.running_var + 1e-5).sqrt() * bn.weight + bn.bias
    return x.movedim(-1, 1).clamp_min(0)


def to(x, like):
    return F.interpolate(x, like.shape[2:], mode="bilinear", align_corners=False)


def dcm(layer, f, sources):
    hat = sum(gamma(g, to(s, f)) for g, s in zip(layer.gather, sources, strict=True))
    inner = gamma(layer.residual, gamma(layer.product, gamma(layer.own, f) * hat) + f)
    return gamma(layer.merge, torch.cat([inner, hat], 1))


def pyramid(levels, channels=3):
    return [
        torch.randn(2, channels, 37 // 2**i + 1, 45 // 2**i + 1).double() for i in range(levels)
    ]


@pytest.mark.parametrize("channels", [1, 5])
def test_filterable_block(channels):
    layer, x = ready(salnet.FilterableConvBlock(channels)), pyramid(1, channels)[0]
    branches = [
        gamma(second, gamma(first, x, k), dilation=k)
        for (first, second), k in zip(layer.branches, (1, 3, 5, 7, 9), strict=True)
    ]
    torch.testing.assert_close(layer(x), gamma(layer.merge, torch.cat(branches, 1)))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("order", [1, -1], ids=["up", "down"])
def test_dense_cross(count, order):
    layer, (feature, *sources) = ready(salnet.DenseCross(3, count)), pyramid(count + 1)[::order]
    torch.testing.assert_close(layer(feature, sources), dcm(layer, feature, sources))


def test_ladder_updates_in_the_order_of_the_paper():
    decoder, (f2, f3, f4, f5) = ready(salnet.BidirectionalCompressionDecoder(3)), pyramid(4)
    output = decoder([f2, f3, f4, f5])
    one, two, three = decoder.stages
    f4 = dcm(one.top_down[2], f4, [f5])
    f3 = dcm(one.top_down[1], f3, [f4, f5])
    f2 = first = dcm(one.top_down[0], f2, [f3, f4, f5])
    f3 = dcm(one.bottom_up[0], f3, [f2])
    f4 = dcm(one.bottom_up[1], f4, [f2, f3])
    f5 = dcm(one.bottom_up[2], f5, [f2, f3, f4])
    f3 = dcm(two.top_down[1], f3, [f4])
    f2 = second = dcm(two.top_down[0], f2, [f3, f4])
    f3 = dcm(two.bottom_up[0], f3, [f2])
    f4 = dcm(two.bottom_up[1], f4, [f2, f3])
    f2 = dcm(three.top_down[0], f2, [f3])
    f3 = dcm(three.bottom_up[0], f3, [f2])
    torch.testing.assert_close(output.dominant, [first, second, f2])
    torch.testing.assert_close(output.auxiliary, [f5, f4, f3])


def test_plain_passes_use_the_adjacent_level():
    decoder = salnet.BidirectionalCompressionDecoder(
        3, 3, num_stages=1, dcm_up=False, dcm_down=False
    )
    (stage,), (a, b, c) = ready(decoder).stages, pyramid(3)
    output = decoder([a, b, c])
    b = gamma(stage.top_down[1].merge, b + to(c, b))
    a = gamma(stage.top_down[0].merge, a + to(b, a))
    b = gamma(stage.bottom_up[0].merge, b + to(a, b))
    c = gamma(stage.bottom_up[1].merge, c + to(b, c))
    torch.testing.assert_close(tuple(output), ([a], [c]))


@pytest.mark.parametrize("levels", [2, 3, 5])
def test_final_is_the_last_dominant_feature_for_less_work(levels):
    decoder, features = ready(salnet.BidirectionalCompressionDecoder(3, levels)), pyramid(levels)
    output, skipped = decoder(features), []
    for stage in decoder.stages:
        stage.bottom_up[-1].register_forward_hook(lambda *_: skipped.append(1))
    assert len(output.dominant) == len(output.auxiliary) == levels - 1
    assert torch.equal(decoder.final(features), output.dominant[-1])
    assert not skipped


def test_wrong_levels_are_refused():
    decoder = ready(salnet.BidirectionalCompressionDecoder(3))
    with pytest.raises(salnet.InputError, match="expected 4"):
        decoder(pyramid(3))
    with pytest.raises(salnet.InputError, match="finest first"):
        decoder(pyramid(4)[::-1])
    with pytest.raises(salnet.InputError, match="expected 2 sources"):
        salnet.DenseCross(3, 2)(pyramid(1)[0], pyramid(1))


def test_coarse_network_takes_any_levels():
    features = [torch.randn(2, c, s, s) for c, s in ((3, 20), (7, 9))]
    assert CoarseSaliencyNetwork([3, 7], 5)(features).shape == (2, 1, 20, 20)


def test_retriever_distances():
    torch.manual_seed(0)
    images, stacks, saliency = (
        torch.rand(3, 3, 7, 9),
        torch.rand(3, 5, 3, 7, 9),
        torch.rand(3, 1, 7, 9),
    )
    slices, index, distances = salnet.FocalSliceRetriever()(images, stacks, saliency)
    for b in range(3):
        expected = [(saliency[b] * images[b] - saliency[b] * s).abs().mean() for s in stacks[b]]
        torch.testing.assert_close(distances[b], torch.stack(expected))
        assert index[b] == expected.index(min(expected))
        assert torch.equal(slices[b], stacks[b, index[b]])


def test_retriever_follows_saliency_and_passes_over_padding():
    images, retriever = torch.rand(1, 3, 8, 8), salnet.FocalSliceRetriever()
    stacks = images[:, None].repeat(1, 3, 1, 1, 1)
    stacks[0, 0, ..., 4:] += 0.1  # true on the left
    stacks[0, 1:, ..., :4] += 0.1  # twice true on the right
    left = (torch.arange(8) < 4).float().expand(1, 1, 8, 8)
    assert retriever(images, stacks, left).index == 0
    assert retriever(images, stacks, 1 - left).index == 1
    assert retriever(images, stacks, 1 - left, torch.tensor([[True, False, True]])).index == 2


def test_no_gradient_passes_the_choice():
    stacks, saliency = torch.rand(1, 3, 3, 4, 4, requires_grad=True), torch.rand(1, 1, 4, 4)
    result = salnet.FocalSliceRetriever()(torch.rand(1, 3, 4, 4), stacks, saliency.requires_grad_())
    result.slices.sum().backward()
    assert saliency.grad is None
    assert stacks.grad.sum() == stacks.grad[0, result.index].sum() == 48


@pytest.mark.parametrize("channels", [1, 5])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(40, 36), (5, 4), (1, 23)])
def test_resizing_by_matmul_matches_interpolate(channels, align_corners, size):
    x = torch.randn(2, channels, 10, 9, dtype=torch.float64, requires_grad=True)
    actual = resize_by_matmul(x, *size, align_corners=align_corners)
    expected = torch.nn.functional.interpolate(
        x, size, mode="bilinear", align_corners=align_corners
    )
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (actual, expected)))
