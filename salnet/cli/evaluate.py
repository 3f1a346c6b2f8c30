"""Score directories of maps, or models, against masks."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from salnet._internal.atomic import atomic_write_path, write_atomically
from salnet.errors import ConfigError, check_choice


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("methods", nargs="+", metavar="PREDICTIONS", help="directories of maps, or models")
    add("masks", type=Path, metavar="MASKS", help="a dataset, or its directory of masks")
    add("--datasets", nargs="+", default=(), metavar="NAME", help="subdirectories of each above")
    add("--split", default="test", choices=("train", "val", "test"), help="by default, test")
    add("--images", type=Path, metavar="DIR", help="the images, unless they are beside the masks")
    add("--format", default="table", choices=("table", "json", "csv", "markdown", "latex"))
    add("--json", dest="format", action="store_const", const="json", help="as --format json")
    add("--metrics", nargs="+", default=(), metavar="KEY", help="the table's columns, such as mae")
    add("--per-image", type=Path, metavar="FILE.csv", help="write each image's scores")
    add("--curves", type=Path, metavar="FILE.png", help="plot the PR and F curves (png, pdf, svg)")
    add("--worst", type=Path, metavar="FILE.png", help="draw each method's eight worst cases")
    add("--record", metavar="NOTE", help="write the scores, with this note, into a model's card")
    add("--no-weighted-f", action="store_true", help="omit the slowest metric")
    add("--invent-stacks", action="store_true", help="render stacks for SRI-Net from the masks")
    add("--near", choices=("bright", "dark"), help="render stacks from depth maps; near is this")
    add("--input-size", type=int, metavar="N", help="for models; by default each model's own")
    add("--device", help="for models; by default the best one present")
    add("--backend", default="torch", help="for models: torch (the default), onnx or onnx-int8")
    add("--calibration", type=Path, metavar="DIR", help="typical images, for your model in int8")


def run(args: Namespace) -> int:
    from salnet import evaluation
    from salnet.evaluation.plots import import_figure_class
    from salnet.metrics.evaluator import get_metric_names

    for name in args.metrics:
        check_choice("metric", name, get_metric_names(not args.no_weighted_f))
    if args.curves:
        import_figure_class(args.curves)
    if args.worst and args.worst.suffix.lower() != ".png":
        raise ConfigError(f"--worst writes a .png file, not {args.worst}")
    results = evaluation.evaluate(
        args.methods,
        args.masks,
        datasets=args.datasets,
        split=args.split,
        images=args.images,
        weighted_f=not args.no_weighted_f,
        invent_stacks=args.invent_stacks,
        near=args.near,
        input_size=args.input_size,
        device=args.device,
        backend=args.backend,
        calibration=args.calibration,
        record=args.record,
    )
    print(evaluation.format_table(results, args.format, args.metrics))
    if args.per_image:
        write_atomically(args.per_image, evaluation.per_image_csv(results) + "\n")
    if args.curves:
        evaluation.plot_curves(results, args.curves)
    if args.worst:
        with atomic_write_path(args.worst) as partial:
            evaluation.worst_cases(results).save(partial, "PNG")
    return 0
