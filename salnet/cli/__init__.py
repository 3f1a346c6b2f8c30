"""The `salnet` command. Each subcommand imports what it needs only when it runs."""

import warnings
from argparse import ArgumentParser
from collections.abc import Sequence

import salnet
from salnet.cli import convert, evaluate, export, models, predict, push, train
from salnet.cli.console import print_diagnostic, replace_unencodable_characters


def main(argv: Sequence[str] | None = None) -> int:
    replace_unencodable_characters()
    parser = ArgumentParser(prog="salnet", description="Salient object detection.")
    parser.add_argument("--version", action="version", version=f"salnet {salnet.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (predict, evaluate, train, export, convert, push, models):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    warnings.filterwarnings("ignore", module="PIL")  # about metadata that salnet does not use
    try:
        return args.run(args)
    except KeyboardInterrupt:
        message, status = "interrupted; finished files are kept", 130
    except salnet.SalnetError as error:
        message, status = str(error), 1
    except OSError as error:
        message, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    except MemoryError:
        message, status = "out of memory", 1
    print_diagnostic(message)
    return status
