"""From maps or models to scores, tables and plots. Scoring saved maps imports no torch."""

from salnet.evaluation.compare import evaluate
from salnet.evaluation.plots import plot_curves
from salnet.evaluation.scoring import Result, score_maps, score_model
from salnet.evaluation.sheet import worst_cases
from salnet.evaluation.tables import format_table, per_image_csv

__all__ = [
    "Result",
    "evaluate",
    "format_table",
    "per_image_csv",
    "plot_curves",
    "score_maps",
    "score_model",
    "worst_cases",
]
