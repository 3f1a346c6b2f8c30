"""Put LC³Net's layers on a three-level encoder of your own, and teach it to find squares."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import salnet
from salnet.layers import ConvBlock


class Network(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.stages = nn.ModuleList(ConvBlock(c, width, stride=2) for c in (3, width, width))
        self.context = salnet.FilterableConvBlock(width)
        self.decoder = salnet.BidirectionalCompressionDecoder(width, num_levels=3)
        self.head = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        levels = [images]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        levels[-1] = self.context(levels[-1])
        finest = self.decoder(levels[1:]).dominant[-1]
        return F.interpolate(self.head(finest), images.shape[2:], mode="bilinear")


torch.manual_seed(0)
network = Network()
optimizer = torch.optim.AdamW(network.parameters(), lr=0.02)
for _ in range(30):
    masks = F.interpolate((torch.rand(4, 1, 4, 4) > 0.7).float(), scale_factor=8)
    logits = network(0.4 * masks + 0.6 * torch.rand(4, 3, 32, 32))
    optimizer.zero_grad()
    salnet.losses.bce_iou_loss(logits, masks).backward()
    optimizer.step()
print(f"IoU {salnet.metrics.iou(logits.sigmoid(), masks):.2f}")
