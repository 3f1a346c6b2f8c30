"""An objective under training: its optimizer, its weight average, and one step."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from salnet._internal.devices import has_fast_bfloat16
from salnet._internal.precision import mixed_precision
from salnet.training.parameters import create_optimizer
from salnet.training.recipe import Recipe


class TrainingEngine:
    """Trains `objective`, a module from the fields of a batch to a scalar loss.

    `objective.model` is the network to keep, and `objective.probe`, if any, trains beside it.
    """

    def __init__(
        self, objective: Any, recipe: Recipe, device: torch.device, *, compile_step: bool = False
    ) -> None:
        self.recipe, self.device = recipe, device
        self.autocast_dtype = get_autocast_dtype(recipe, device)
        objective.to(device, memory_format=torch.channels_last)
        self.model, probe = objective.model, getattr(objective, "probe", None)
        self.parameters = dict(self.model.named_parameters())
        self._model_tensors = self.model.state_dict()
        self._auxiliary_tensors: dict[str, dict[str, Tensor]] = {}  # by their prefix in a state
        if probe:
            self.parameters |= probe.named_parameters("probe")
            self._auxiliary_tensors["probe"] = probe.state_dict()
        for prefix, is_used in (("average", recipe.average), ("start", recipe.blend)):
            if is_used:
                self._auxiliary_tensors[prefix] = _clone_tensors(self._model_tensors)
        self.optimizer = create_optimizer(self.parameters, recipe)
        self._trainable = [p for p in self.parameters.values() if p.requires_grad]
        self.objective = objective
        if compile_step:
            _compile_objective(objective, recipe, device)
        if dist.is_initialized():
            self.objective = DistributedDataParallel(objective, gradient_as_bucket_view=True)

    def step(self, batches: Iterable[tuple[Any, ...]], lr_factor: float, step: int) -> Tensor:
        """Take optimizer step `step` on `recipe.accumulate` batches, without waiting for a GPU.

        Returns the loss, or NaN if it or a gradient is not finite.
        """
        self.optimizer.zero_grad()
        batch_count, total = self.recipe.accumulate, torch.zeros((), device=self.device)
        for index, batch in enumerate(batches, 1):
            is_local = dist.is_initialized() and index < batch_count
            with self.objective.no_sync() if is_local else nullcontext():
                with mixed_precision(self.device, self.autocast_dtype):
                    loss = self.objective(*batch) / batch_count
                loss.backward()
            total += loss.detach()
        if dist.is_initialized():
            dist.all_reduce(total)
            total /= dist.get_world_size()
        norm = nn.utils.clip_grad_norm_(self._trainable, self.recipe.clip or torch.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = lr_factor * group["peak_lr"]
        self.optimizer.step()
        if average := self._auxiliary_tensors.get("average"):
            decay = min(
                self.recipe.average, (1 + step) / (10 + step)
            )  # discounts the first weights
            lerp_state_dict(average, self._model_tensors, 1 - decay)
        return torch.where((total + norm).isfinite(), total, torch.nan)

    def compute_result(self) -> dict[str, Tensor]:
        """A copy of the weights to validate and keep, averaged and blended as the recipe says."""
        result = _clone_tensors(self._auxiliary_tensors.get("average", self._model_tensors))
        if start := self._auxiliary_tensors.get("start"):
            lerp_state_dict(result, start, self.recipe.blend)
        return result

    def state_dict(self) -> dict[str, Tensor]:
        groups = {"model": self._model_tensors, **self._auxiliary_tensors}
        state = {
            f"{prefix}.{name}": tensor
            for prefix, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        for name, parameter in self.parameters.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                state[f"optimizer.{name}:{key}"] = value
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
        for entry, value in filter_by_prefix(state, "optimizer").items():
            name, key = entry.split(":")
            parameter = self.parameters[name]
            # Fused optimizers need their state in the parameter's memory layout.
            self.optimizer.state[parameter][key] = (
                torch.empty_like(parameter).copy_(value) if value.ndim else value.to(self.device)
            )


def get_autocast_dtype(recipe: Recipe, device: torch.device) -> torch.dtype | None:
    is_fast = recipe.precision == "auto" and has_fast_bfloat16(device)
    return torch.bfloat16 if is_fast or recipe.precision == "bfloat16" else None


def filter_by_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.partition(".")[2]: v for k, v in state.items() if k.startswith(f"{prefix}.")}


def lerp_state_dict(
    state: Mapping[str, Tensor], target: Mapping[str, Tensor], weight: float
) -> None:
    """Move the floats of `state` toward `target` in place, and copy the integers."""
    floats = [name for name, tensor in state.items() if tensor.is_floating_point()]
    torch._foreach_lerp_([state[k] for k in floats], [target[k] for k in floats], weight)
    if integers := list(state.keys() - floats):
        torch._foreach_copy_([state[k] for k in integers], [target[k] for k in integers])


def _clone_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _compile_objective(objective: Any, recipe: Recipe, device: torch.device) -> None:
    if recipe.lora_rank and hasattr(trunk := objective.model.encoder.trunk, "blocks"):
        # A large encoder takes most of the step, and its equal blocks compile once for all.
        for block in trunk.blocks:
            block.compile(dynamic=False)
        objective.loss = torch.compile(objective.loss, dynamic=False)
        return
    # A CUDA graph overwrites the gradients of its last replay, so it cannot accumulate them.
    use_graphs = device.type == "cuda" and recipe.accumulate == 1 and not dist.is_initialized()
    objective.compile(dynamic=False, mode="reduce-overhead" if use_graphs else None)
