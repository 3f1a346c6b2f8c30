"""From images to maps and cut-outs. torch is imported only when a backend needs it."""

from salnet.inference.formats import RenderOptions, register_format
from salnet.inference.objects import SalientObject
from salnet.inference.prediction import Prediction
from salnet.inference.predictor import Predictor

__all__ = ["Prediction", "Predictor", "RenderOptions", "SalientObject", "register_format"]
