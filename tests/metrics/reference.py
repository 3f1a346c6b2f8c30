"""PySODMetrics, with salnet's metric names."""

import warnings

import py_sod_metrics as sod


class ReferenceEvaluator:
    def __init__(self, weighted_f=True, binary=True):
        with warnings.catch_warnings(action="ignore"):
            self.metrics = [sod.MAE(), sod.Smeasure(), sod.Fmeasure(), sod.Emeasure()]
        if weighted_f:
            self.metrics.append(sod.WeightedFmeasure())
        if binary:
            kinds = {"iou": sod.IOUHandler, "dice": sod.DICEHandler, "ber": sod.BERHandler}
            handlers = {k: kind(False, False, with_binary=True) for k, kind in kinds.items()}
            self.metrics.append(sod.FmeasureV2(handlers))

    def update(self, prediction, mask, normalize=True):
        with warnings.catch_warnings(action="ignore"):
            for metric in self.metrics:
                metric.step(prediction, mask, normalize)
        return self

    def results(self):
        return {k: v for metric in self.metrics for k, v in metric.get_results().items()}

    def compute(self):
        results = self.results()
        scores = {"mae": results["mae"], "s_measure": results["sm"]}
        for name in "fe":
            adaptive, curve = results[f"{name}m"]["adp"], results[f"{name}m"]["curve"]
            scores |= {f"adaptive_{name}": adaptive, f"mean_{name}": curve.mean()}
            scores[f"max_{name}"] = curve.max()
        if "wfm" in results:
            scores["weighted_f"] = results["wfm"]
        return scores | {k: results[k]["binary"] for k in ("iou", "dice", "ber") if k in results}
