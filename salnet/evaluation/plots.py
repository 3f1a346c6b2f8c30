"""Precision–recall and F-measure curves, with a column for each dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from salnet._internal import text
from salnet._internal.atomic import atomic_write_path
from salnet.errors import check_choice, import_extra
from salnet.evaluation.scoring import Result, list_dataset_names

_LINE_STYLES = ("-", "--", "-.", ":")


def import_figure_class(path: Path) -> Any:
    """Matplotlib's `Figure`. Raises if `path` has an unknown format or the extra is missing."""
    check_choice("plot format", path.suffix.lower(), (".png", ".pdf", ".svg"))
    return import_extra("matplotlib.figure", "plot").Figure


def plot_curves(results: Sequence[Result], path: str | Path) -> None:
    """Save the curves as a PNG, PDF or SVG file. Needs the `plot` extra."""
    path = Path(path)
    datasets = list_dataset_names(results)
    methods = list(dict.fromkeys(result.method for result in results))
    figure = import_figure_class(path)(figsize=(4.2 * len(datasets), 7.4), layout="constrained")
    columns = figure.subplots(2, len(datasets), squeeze=False).T
    for dataset, (pr_axes, f_axes) in zip(datasets, columns, strict=True):
        dataset_results = [result for result in results if result.dataset == dataset]
        for result in dataset_results:
            curves, i = result.evaluator.curves(), methods.index(result.method)
            style = {
                "color": f"C{i % 10}",
                "linestyle": _LINE_STYLES[i // 10 % 4],
                "linewidth": 1.6,
            }
            pr_axes.plot(curves.recall, curves.precision, **style)
            f_axes.plot(range(256), curves.f, **style)
        pr_axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(None, 1))
        f_axes.set(xlabel="Threshold", ylabel="F-measure", xlim=(0, 255), ylim=(None, 1))
        pr_axes.set_title(text.escape_control_characters(dataset), parse_math=False)
        labels = [text.escape_control_characters(result.method) for result in dataset_results]
        for label in pr_axes.legend(pr_axes.lines, labels, loc="lower left").get_texts():
            label.set_parse_math(False)
        pr_axes.grid(alpha=0.3)
        f_axes.grid(alpha=0.3)
    with atomic_write_path(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)
