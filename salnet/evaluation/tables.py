"""Results as a terminal table, JSON, CSV, Markdown or LaTeX."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from salnet._internal import text
from salnet.errors import check_choice
from salnet.evaluation.scoring import Result, list_dataset_names

FORMATS = ("table", "json", "csv", "markdown", "latex")
_LOWER_IS_BETTER = ("mae", "ber")
_HEADINGS = {
    "s_measure": "S",
    "mae": "MAE",
    "adaptive_f": "adaptive F",
    "mean_f": "mean F",
    "max_f": "max F",
    "max_f_of_mean_pr": "max F of mean PR",
    "adaptive_e": "adaptive E",
    "mean_e": "mean E",
    "max_e": "max E",
    "weighted_f": "weighted F",
    "iou": "IoU",
    "dice": "Dice",
    "ber": "BER",
}
_OPTIONAL_METRICS = ("max_f_of_mean_pr", "iou", "dice", "ber")
_GROUPED_METRICS = ("s_measure", "mae", "adaptive_f", "adaptive_e")


class _Style(NamedTuple):
    escape: Callable[[str], str]
    best_template: str
    dash: str


_STYLES = {
    "table": _Style(text.escape_control_characters, "{}*", "-"),
    "markdown": _Style(text.escape_markdown, "**{}**", "-"),
    "latex": _Style(text.escape_latex, r"\textbf{{{}}}", "--"),
}


def format_table(
    results: Sequence[Result], form: str = "table", metrics: Sequence[str] = ()
) -> str:
    """A table of scores, with the best of each dataset marked and a dash for a missing result.

    JSON and CSV hold every score in full precision. The others show `metrics`, by default those
    that papers report. With several datasets, Markdown and LaTeX have a row per method and a
    column group per dataset.
    """
    check_choice("format", form, FORMATS)
    rows = [{"method": r.method, "dataset": r.dataset, **r.scores()} for r in results]
    if form == "json":
        return json.dumps(results[0].scores() if len(results) == 1 else rows, indent=2)
    if form == "csv":
        return _format_csv(rows)
    available = [name for name in _HEADINGS if all(name in row for row in rows)]
    for name in metrics:
        check_choice("metric", name, available)
    if form != "table" and len(list_dataset_names(results)) > 1:
        return _format_grouped_table(results, form, metrics or _GROUPED_METRICS)
    metrics = metrics or [name for name in available if name not in _OPTIONAL_METRICS]
    return _format_flat_table(results, form, metrics)


def per_image_csv(results: Sequence[Result]) -> str:
    """Every score of every image. Each image's max F and max E are at its own best threshold."""
    return _format_csv(
        {"method": result.method, "dataset": result.dataset, "image": name, **scores}
        for result in results
        for name, scores in result.per_image.items()
    )


def _format_flat_table(results: Sequence[Result], form: str, metrics: Sequence[str]) -> str:
    style = _STYLES[form]
    counts = {(result.dataset, result.method): str(result.evaluator.count) for result in results}
    header = ["dataset", "method", "images", *(_HEADINGS[name] for name in metrics)]
    body = [
        [*map(style.escape, key), counts.get(key, style.dash), *cells]
        for key, cells in _format_cells(results, metrics, style).items()
    ]
    if form == "latex":
        return _format_tabular("ll" + "r" * (len(metrics) + 1), [_join_latex_row(header)], body)
    return (text.format_markdown_table if form == "markdown" else text.format_terminal_table)(
        [header, *body]
    )


def _format_grouped_table(results: Sequence[Result], form: str, metrics: Sequence[str]) -> str:
    style, width = _STYLES[form], len(metrics)
    datasets = list(map(style.escape, list_dataset_names(results)))
    rows: dict[str, list[str]] = {}
    for (_, method), cells in _format_cells(results, metrics, style).items():
        rows.setdefault(method, [style.escape(method)]).extend(cells)
    header = ["method", *[_HEADINGS[name] for name in metrics] * len(datasets)]
    if form == "markdown":  # it has no cells that span columns
        groups = [cell for dataset in datasets for cell in [dataset, *[""] * (width - 1)]]
        return text.format_markdown_table([["", *groups], header, *rows.values()])
    groups = [rf"\multicolumn{{{width}}}{{|c}}{{{dataset}}}" for dataset in datasets]
    header_lines = [_join_latex_row(["", *groups]), _join_latex_row(header)]
    return _format_tabular("l" + f"|{'c' * width}" * len(datasets), header_lines, rows.values())


def _format_cells(
    results: Sequence[Result], metrics: Sequence[str], style: _Style
) -> dict[tuple[str, str], list[str]]:
    """The cells of every (dataset, method), in the order of first appearance."""
    methods, cells = dict.fromkeys(result.method for result in results), {}
    for dataset in list_dataset_names(results):
        scores = {r.method: r.scores() for r in results if r.dataset == dataset}
        for method in methods:
            cells[dataset, method] = [_format_cell(scores, method, name, style) for name in metrics]
    return cells


def _format_cell(
    scores: Mapping[str, Mapping[str, float]], method: str, metric: str, style: _Style
) -> str:
    if method not in scores:
        return style.dash
    best = (min if metric in _LOWER_IS_BETTER else max)(row[metric] for row in scores.values())
    cell = f"{scores[method][metric]:.3f}"
    return style.best_template.format(cell) if len(scores) > 1 and cell == f"{best:.3f}" else cell


def _format_tabular(columns: str, header_lines: list[str], body: Iterable[list[str]]) -> str:
    lines = [r"\hline", *header_lines, r"\hline", *map(_join_latex_row, body), r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"])


def _join_latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_csv(rows: Iterable[Mapping[str, object]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for i, row in enumerate(rows):
        if i == 0:
            writer.writerow(row)
        writer.writerow(
            text.escape_spreadsheet(v) if isinstance(v, str) else v for v in row.values()
        )
    return output.getvalue().removesuffix("\n")
