"""Printing to consoles that lack characters, or that do not exist."""

import io
import sys

from salnet._internal.text import escape_control_characters


def replace_unencodable_characters() -> None:
    """Make `print` write "?" for what the console's encoding, such as cp1251, does not have."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
            stream.reconfigure(errors="replace")


def print_diagnostic(message: object) -> None:
    """One line on standard error, above any progress bar."""
    from tqdm import tqdm

    if sys.stderr is not None:  # as under pythonw
        tqdm.write(f"salnet: {escape_control_characters(message)}", sys.stderr)
