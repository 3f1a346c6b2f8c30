from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

from salnet import ConfigError, InputError, losses

TERMS = [losses.bce_loss, losses.iou_loss, losses.bce_iou_loss, losses.structure_loss]


def create_pair(seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits, noise = torch.randn(2, 3, 1, 40, 37, generator=generator)
    return 3 * logits, (noise > 0.5).float()


@pytest.mark.parametrize("seed", range(3))
def test_terms_match_their_definitions(seed):
    logits, target = create_pair(seed)
    p, g = logits.double().sigmoid().numpy()[:, 0], target.double().numpy()[:, 0]

    def compute_weighted(w):
        bce = -(w * (g * np.log(p) + (1 - g) * np.log(1 - p))).sum((1, 2)) / w.sum((1, 2))
        iou = 1 - ((w * p * g).sum((1, 2)) + 1) / ((w * (p + g - p * g)).sum((1, 2)) + 1)
        return bce.mean(), iou.mean()

    bce, iou = compute_weighted(np.ones_like(g))
    edges = 1 + 5 * np.abs(uniform_filter(g, (1, 31, 31), mode="constant") - g)
    expected = [bce, iou, bce + iou, sum(compute_weighted(edges))]
    assert [term(logits, target).item() for term in TERMS] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("logit", "label"), [(100, 1), (-100, 1), (100, 0), (-100, 0)])
def test_finite_in_half_precision(term, dtype, logit, label):
    logits = torch.full((1, 1, 352, 352), logit, dtype=dtype, requires_grad=True)
    loss = term(logits, torch.full_like(logits, label))
    loss.backward()
    assert logits.grad.isfinite().all()
    assert loss < 1e-3 if (logit > 0) == label else 0.99 < loss < 102


@pytest.mark.parametrize("term", TERMS)
def test_targets_give_the_right_loss_or_an_error(term):
    logits, target = create_pair()
    assert term(logits, target[:, 0]) == term(logits, target.bool()) == term(logits, target)
    for wrong in (target * 255, (target * 255).byte(), target[:1], target[..., :1], target - 1):
        with pytest.raises(InputError):
            term(logits, wrong)


def test_lc3net_weights():
    names = ["dominant1", "dominant2", "final", "auxiliary3", "auxiliary4", "auxiliary5"]
    outputs, target = {name: create_pair(i)[0] for i, name in enumerate(names)}, create_pair()[1]
    a, b, c, d, e, f = (losses.bce_iou_loss(x, target) for x in outputs.values())
    loss = losses.LC3NetLoss()
    torch.testing.assert_close(loss(outputs, target), (a + b + c) / 3 + d / 2 + e / 4 + f / 8)
    one_stage = {name: outputs[name] for name in ("final", "auxiliary5")}
    torch.testing.assert_close(loss(one_stage, target), c + f / 8)
    with pytest.raises(InputError, match="forward_all"):
        loss(outputs["final"], target)


def test_sri_net_sums_its_terms():
    outputs, target = {str(i): create_pair(i)[0] for i in range(7)}, create_pair()[1]
    expected = sum(torch.nn.BCELoss()(x.sigmoid(), target) for x in outputs.values())
    torch.testing.assert_close(losses.SRINetLoss()(outputs, target), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("term", TERMS)
def test_reductions(term):
    logits, target = create_pair()
    expected = torch.stack([term(x[None], y[None]) for x, y in zip(logits, target, strict=True)])
    torch.testing.assert_close(term(logits, target, reduction="none"), expected)
    torch.testing.assert_close(term(logits, target, reduction="sum"), expected.sum())
    for loss_class in (losses.LC3NetLoss, losses.SRINetLoss):
        loss = loss_class(partial(term, reduction="none"))
        torch.testing.assert_close(loss({"final": logits}, target), expected)
    with pytest.raises(ConfigError, match="mean, sum, none"):
        term(logits, target, reduction="average")


@pytest.mark.parametrize("key", ["aux1", "side0", "auxiliary", "auxiliary1", "dominant", "Final"])
def test_an_unknown_lc3net_output_is_an_error(key):
    logits, target = create_pair()
    with pytest.raises(InputError, match=r"final, dominant<stage>.*auxiliary<level>"):
        losses.LC3NetLoss()({"final": logits, key: logits}, target)
