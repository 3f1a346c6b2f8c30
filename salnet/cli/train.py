"""Train, fine-tune or resume a model."""

import tomllib
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

from salnet.errors import ConfigError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        metavar="RECIPE",
        help="a bundled recipe, a .toml file, a run's directory, or zoo for all bundled models",
    )
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the dataset")
    parser.add_argument(
        "--unlabelled", type=Path, metavar="DIR", help="images for the recipe's teacher to label"
    )
    parser.add_argument(
        "--val-data", type=Path, metavar="DIR", help="a dataset to validate on, in place of holdout"
    )
    parser.add_argument(
        "--near",
        choices=["bright", "dark"],
        help="render focal stacks from depth maps, in which near points are bright or dark",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="override recipe keys, such as epochs=5 init=lc3net-lite options.input_size=256",
    )
    parser.add_argument("--device", help="cpu, cuda, ...; by default the best one present")
    parser.add_argument("--workers", type=int, help="processes that read data")
    parser.add_argument(
        "--cache-limit",
        type=float,
        metavar="GB",
        help="device memory for decoded images; default: 4 on a CPU, a quarter of a GPU",
    )
    parser.add_argument(
        "--teacher-cache", type=Path, metavar="DIR", help="keep the teacher's outputs here"
    )
    parser.add_argument(
        "--compile", action=BooleanOptionalAction, help="default: for a long run on a GPU"
    )
    parser.add_argument(
        "--save-every", type=float, default=120, metavar="SECONDS", help="default: %(default)s"
    )


def run(args: Namespace) -> int:
    from salnet.checkpoints import read_config
    from salnet.models import SaliencyModel
    from salnet.training import keep_freed_memory, load_recipe, train, train_zoo

    overrides = _parse_overrides(args.set)
    names = "unlabelled val_data near device workers cache_limit teacher_cache compile save_every"
    options = {name: getattr(args, name) for name in names.split()}
    keep_freed_memory()
    if args.recipe == "zoo":
        directories = train_zoo(args.data, args.output, overrides=overrides, **options)
        for name, directory in directories.items():
            _print_result(name, directory, read_config(directory)[1])
    else:
        recipe = load_recipe(args.recipe, **overrides)
        model = train(recipe, args.data, args.output, **options)
        name = model.config.name if isinstance(model, SaliencyModel) else recipe.model
        _print_result(name, args.output, model.record)
    return 0


def _print_result(name: str, directory: Path, record: dict[str, Any]) -> None:
    print(f"saved {name} in {directory}")
    if scores := record["training"][-1].get("held_out"):
        s_measure = f"S {scores['s_measure']:.3f}, " if "s_measure" in scores else ""
        print(f"on {scores['count']} held-out images: {s_measure}MAE {scores['mae']:.3f}")


def _parse_overrides(settings: list[str]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, not {setting!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # a name or a path needs no quotes
        if key.startswith("options."):
            overrides.setdefault("options", {})[key.removeprefix("options.")] = value
        else:
            overrides[key] = value
    return overrides
