"""Turn the SRI-Net authors' checkpoint into a checkpoint directory."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import salnet


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT.pth")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")


def run(args: Namespace) -> int:
    from salnet.checkpoints.directory import WEIGHTS

    if (args.output / WEIGHTS).exists():
        raise salnet.CheckpointError(f"{args.output} already holds a model; name another directory")
    salnet.convert_sri_net(args.checkpoint).save_pretrained(args.output)
    print(f"saved sri-net in {args.output}")
    return 0
