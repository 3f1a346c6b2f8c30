"""A run's log file, and the plot of its curves."""

import csv
import io
from importlib.util import find_spec
from pathlib import Path

from salnet._internal.atomic import atomic_write_path, write_atomically

LOG, CURVES = "log.csv", "curves.png"
_COLUMNS = ("step", "epoch", "seconds", "size", "lr", "loss", "s_measure", "mae")
_PANEL_TITLES = {"loss": "training loss", "s_measure": "held-out S-measure", "mae": "held-out MAE"}


def write_log(directory: Path, log: list[dict[str, float]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.7g}" for key, value in row.items()} for row in log)
    write_atomically(directory / LOG, text.getvalue())


def plot_curves(directory: Path, log: list[dict[str, float]]) -> None:
    """Write the plot, if the `plot` extra is installed."""
    if not find_spec("matplotlib"):
        return
    from matplotlib.figure import Figure

    keys = [key for key in _PANEL_TITLES if any(key in row for row in log)]
    figure = Figure(figsize=(4.4 * len(keys), 3.6))
    figure.subplots_adjust(bottom=0.15)
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        epochs, values = zip(*((row["epoch"], row[key]) for row in log if key in row), strict=True)
        axes.plot(epochs, values, "-" if key == "loss" else "o-")
        axes.set(title=_PANEL_TITLES[key], xlabel="epoch")
    with atomic_write_path(directory / CURVES) as partial:
        figure.savefig(partial, format="png")
