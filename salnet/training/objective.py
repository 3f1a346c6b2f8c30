"""A saliency model's training loss as a module, which is what DDP and `torch.compile` wrap."""

from typing import Any

from torch import Tensor, nn

from salnet import losses
from salnet.errors import ConfigError
from salnet.training.distillation import FeatureDistillationLoss
from salnet.training.recipe import Recipe


class SaliencyObjective(nn.Module):
    """The model's own loss, plus feature distillation if `teacher_channels` is not 0."""

    def __init__(self, model: Any, recipe: Recipe, teacher_channels: int = 0) -> None:
        super().__init__()
        self.model, self.hint_weight = model, recipe.hint_weight
        self.loss = model.config.spec.create_loss(getattr(losses, f"{recipe.loss}_loss"))
        self.probe = None
        if teacher_channels:
            if not hasattr(getattr(model, "encoder", None), "channels"):
                raise ConfigError(
                    "the model has no timm encoder to distill into; set hint_weight=0"
                )
            self.probe = FeatureDistillationLoss(model.encoder.channels, teacher_channels)
            self._encoder_outputs: list[list[Tensor]] = []
            outputs = self._encoder_outputs
            model.encoder.register_forward_hook(lambda _, __, levels: outputs.append(levels))

    def forward(
        self, masks: Tensor, inputs: tuple[Tensor, ...], teacher_features: Tensor | None = None
    ) -> Tensor:
        loss = self.loss(self.model.forward_all(*inputs), masks)
        if self.probe is None:
            return loss
        return loss + self.hint_weight * self.probe(self._encoder_outputs.pop(), teacher_features)
