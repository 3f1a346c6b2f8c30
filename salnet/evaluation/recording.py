"""Recording measured scores in a checkpoint's config and card."""

import hashlib
from itertools import chain, count
from pathlib import Path

from salnet.checkpoints import read_config
from salnet.checkpoints.directory import add_scores
from salnet.evaluation.datasets import EvaluationDataset
from salnet.evaluation.scoring import Result


def record_scores(directory: Path, result: Result, dataset: EvaluationDataset, note: str) -> None:
    """Replace the entry of the same dataset. Another dataset of the same name keeps its entry."""
    entry = {
        "count": result.evaluator.count,
        "method": f"{note} Scored by salnet evaluate, in one pass with no flips.".strip(),
        "metrics": {name: round(score, 4) for name, score in result.evaluator.compute().items()},
        "dataset_hash": _compute_dataset_hash(dataset),
    }
    _, record = read_config(directory)
    taken_names = {
        old["dataset"]
        for old in record.get("scores", [])
        if any(old.get(key, entry[key]) != entry[key] for key in ("count", "dataset_hash"))
    }
    names = chain([result.dataset], (f"{result.dataset} ({number})" for number in count(2)))
    add_scores(directory, {"dataset": next(n for n in names if n not in taken_names), **entry})


def _compute_dataset_hash(dataset: EvaluationDataset) -> str:
    """A hash of the files' contents, so it survives a move and reveals no path."""
    hasher = hashlib.sha256()
    for stem, mask in dataset.masks.items():
        hasher.update(dataset.images[stem].read_bytes())
        hasher.update(mask.read_bytes())
    return hasher.hexdigest()[:16]
