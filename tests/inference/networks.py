"""Networks that are small enough to export in about a second."""

import torch
from torch import nn


def create_plain_module():
    """Its logits are high where the image is bright."""
    torch.manual_seed(0)
    first, last = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 1, 1)
    first.weight.data.abs_()
    last.weight.data.abs_()
    last.bias.data.fill_(-2)
    return nn.Sequential(first, nn.BatchNorm2d(8), nn.ReLU(), last).eval()
