"""Export a model as an ONNX graph."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import salnet


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a zoo name, directory or Hub repository")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument("--int8", action="store_true", help="quantize the graph to int8")
    parser.add_argument("--input-size", type=int, metavar="S", help="by default, the model's own")
    parser.add_argument(
        "--calibration", type=Path, metavar="DIR", help="typical images, for your own model"
    )


def run(args: Namespace) -> int:
    if args.output.suffix.lower() != ".onnx":
        raise salnet.ConfigError(f"the output must be a .onnx file, not {args.output}")
    salnet.export_onnx(
        args.model,
        args.output,
        input_size=args.input_size,
        int8=args.int8,
        calibration=args.calibration,
    )
    print(f"wrote {args.output}, checked against PyTorch")
    return 0
