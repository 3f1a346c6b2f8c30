"""Register a new architecture and train it. Importing this module makes "small-net" loadable."""

import argparse

import torch.nn.functional as F
from torch import Tensor, nn

import salnet
from salnet.layers import ConvBlock, FilterableConvBlock
from salnet.training import Recipe, train


@salnet.register_model("small-net", input_size=128)
class SmallNet(salnet.SaliencyModel):
    def __init__(self, width: int = 16) -> None:  # each keyword is stored in config.json
        super().__init__()
        self.stem = ConvBlock(3, width, stride=2)
        self.context = nn.Sequential(ConvBlock(width, width, stride=2), FilterableConvBlock(width))
        self.head = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.stem(images)
        context = F.interpolate(self.context(fine), fine.shape[-2:], mode="bilinear")
        return F.interpolate(self.head(fine + context), images.shape[-2:], mode="bilinear")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a directory with images/ and masks/")
    parser.add_argument("output", help="the directory for the checkpoint")
    parser.add_argument("--epochs", type=float, default=10)
    args = parser.parse_args()
    model = train(Recipe("small-net", init="random", epochs=args.epochs), args.data, args.output)
    print(f"saved {model.config.name} in {args.output}")
