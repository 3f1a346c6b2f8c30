"""Escaping users' text for the formats that salnet writes."""

import re
import unicodedata
from collections.abc import Iterable

_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX_ESCAPES |= {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
# Controls, surrogates, line and paragraph separators; and the characters that reorder text.
_CONTROL_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_BIDIRECTIONAL_CONTROLS = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


def escape_control_characters(value: object) -> str:
    """With control characters escaped. Spaces and joiners of any script are kept."""
    return "".join(ascii(c)[1:-1] if _is_control_character(c) else c for c in str(value))


def escape_markdown(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", escape_control_characters(value))


def escape_latex(value: object) -> str:
    return "".join(_LATEX_ESCAPES.get(c, c) for c in escape_control_characters(value))


def escape_spreadsheet(value: object) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    text = escape_control_characters(value)
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return f"'{text}" if visible.lstrip().startswith(("=", "+", "-", "@")) else text


def format_markdown_table(rows: list[list[str]]) -> str:
    """The first row is the header. Cells are already escaped."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def format_terminal_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def join_truncated(items: Iterable[str], max_count: int = 10) -> str:
    """Join the first `max_count` items, and count the rest."""
    items = list(items)
    remainder = f"; and {len(items) - max_count} more" if len(items) > max_count else ""
    return "; ".join(items[:max_count]) + remainder


def _is_control_character(character: str) -> bool:
    return (
        unicodedata.category(character) in _CONTROL_CATEGORIES
        or unicodedata.bidirectional(character) in _BIDIRECTIONAL_CONTROLS
    )
