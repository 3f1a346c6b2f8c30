"""One of the separate objects in a prediction."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from PIL import Image

from salnet.data.images import Box
from salnet.postprocess.backgrounds import Background
from salnet.postprocess.components import ComponentMap

if TYPE_CHECKING:
    from salnet.inference.prediction import Prediction


@dataclass(frozen=True, eq=False)
class SalientObject:
    """A connected component of a prediction's mask. Its images have the size of the whole image."""

    box: Box
    """(left, top, right, bottom), as `Image.crop` takes it."""
    area: int
    """In pixels."""
    score: float
    """The mean saliency of those pixels."""
    _label: int = field(repr=False)
    _components: ComponentMap = field(repr=False)
    _prediction: Prediction = field(repr=False)

    def mask(self) -> Image.Image:
        """White on this object, and black elsewhere."""
        return self._components.render_mask(self._label)

    def cutout(self, background: Background = None, *, invert: bool = False) -> Image.Image:
        """As `Prediction.cutout`, of this object alone."""
        return self.isolate().cutout(background, invert=invert)

    def isolate(self) -> Prediction:
        """The prediction without the other objects."""
        return replace(self._prediction, network_map=self._components.isolate_saliency(self._label))
