"""Turn images and directories into maps, masks, cut-outs, overlays or boxes."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import salnet
from salnet._internal.text import escape_control_characters
from salnet.cli.console import print_diagnostic


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="image files, directories, datasets, patterns such as *.jpg, or - for standard input",
    )
    add(
        "-o",
        "--output",
        required=True,
        metavar="PATH",
        help="a directory; for one image, also a file or - for standard output",
    )
    add("--model", help="a zoo name, directory or Hub repository; by default the most accurate")
    add(
        "--format",
        action="extend",
        type=lambda text: text.split(","),
        help="map (the default), mask, cutout, overlay, picture (to --crop), json (objects and "
        "confidence), or stack (the focal slices with the retrieved one marked). Several, as in "
        "cutout,json, are written to a subdirectory each",
    )
    add("--extension", help="png (the default), webp, jpg or gif; all but jpg keep an animation")
    add("--background", help="composite the cut-out on a color, on 'blur', or on an image file")
    add("--crop", action="store_true", help="crop each result to the object")
    add(
        "--aspect-ratio", type=_parse_ratio, metavar="R", help="crop to a shape such as 16:9 or 1.5"
    )
    add(
        "--padding",
        type=float,
        default=0.0,
        metavar="P",
        help="crop with a margin of P times the object's longer side",
    )
    add("--largest", action="store_true", help="keep only the largest object")
    add("--threshold", type=float, default=0.5, help="for masks and boxes (default: %(default)s)")
    add("--focal-stack", type=Path, metavar="PATH", help="an image's stack, or a directory of them")
    add(
        "--near",
        choices=("bright", "dark"),
        help="render the stacks from depth maps in which near points are bright or dark: those of "
        "the dataset, or those in --focal-stack",
    )
    add("--skip-existing", action="store_true", help="keep the results of an earlier run")
    add("--overwrite", action="store_true", help="replace any file that is not an input")
    add("--input-size", type=int, metavar="S", help="run at S×S; by default the model's own size")
    add("--device", help="cpu, cuda, ...; by default the best one present")
    add("--backend", default="auto", help="auto (the default), torch, onnx or onnx-int8")
    add("--calibration", type=Path, metavar="DIR", help="typical images, for your model in int8")
    add("--revision", help="a branch, tag or commit of the Hub repository")


def run(args: Namespace) -> int:
    from salnet.inference.formats import RenderOptions
    from salnet.inference.jobs import count_images
    from salnet.inference.outputs import plan_outputs

    # Invalid options are reported before a model is loaded.
    formats = args.format or ["map"]
    options = RenderOptions(
        args.threshold, args.background, args.crop, args.aspect_ratio, args.padding, args.largest
    )
    destination = plan_outputs(args.output, formats, args.extension, options)[0].destination
    predictor = salnet.Predictor(
        args.model,
        input_size=args.input_size,
        device=args.device,
        backend=args.backend,
        workload=sum(map(count_images, args.inputs)),
        revision=args.revision,
        calibration=args.calibration,
    )
    report = salnet.predict_files(
        predictor,
        args.inputs,
        args.output,
        format=formats,
        extension=args.extension,
        stacks=args.focal_stack,
        near=args.near,
        skip_existing=args.skip_existing,
        overwrite=args.overwrite,
        on_error=print_diagnostic,
        **vars(options),
    )
    for warning in report.warnings:
        print_diagnostic(warning)
    counts = {
        "written": sum(map(len, report.written_by_format.values())),
        "skipped": report.skipped,
        "failed": len(report.errors),
    }
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
    if predictor.backend == "onnx-int8":
        summary += ", in int8"
    if destination.kind != "stdout":
        print(f"{escape_control_characters(destination.path)}: {summary}")
    return 1 if report.errors else 0


def _parse_ratio(text: str) -> float:
    width, separator, height = text.replace("/", ":").partition(":")
    try:
        return float(width) / float(height if separator else 1)
    except ValueError, ZeroDivisionError:
        raise ArgumentTypeError(f"expected a ratio such as 16:9 or 1.5, not {text!r}") from None
