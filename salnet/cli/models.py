"""List the zoo: size, input size and measured scores."""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--markdown", action="store_true", help="print a Markdown table")


def run(args: Namespace) -> int:
    from salnet._internal.text import format_markdown_table, format_terminal_table
    from salnet.zoo.overview import build_model_table

    print((format_markdown_table if args.markdown else format_terminal_table)(build_model_table()))
    return 0
