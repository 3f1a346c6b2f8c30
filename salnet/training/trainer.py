"""The loop of a run: steps, logging, validation and saving its state."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from salnet._internal.progress import create_progress_bar
from salnet.errors import TrainingError
from salnet.training import schedule
from salnet.training.budget import LOG_ROW_COUNT, Budget, TimeBudget, crosses_interval
from salnet.training.distributed import get_rank
from salnet.training.engine import TrainingEngine
from salnet.training.recipe import Phase
from salnet.training.report import plot_curves, write_log
from salnet.training.state import Progress, save_state


class TrainingData(Protocol):
    @property
    def phases(self) -> list[Phase]: ...

    @property
    def steps_per_epoch(self) -> float: ...

    def load_steps(self, steps: Iterable[int]) -> Iterator[list[Any]]:
        """For each step, the host batches whose gradients this process accumulates."""

    def assemble_batch(self, host_batch: Any, size: int) -> tuple[Any, ...]:
        """The objective's arguments, on the device."""

    def validate(self, engine: TrainingEngine) -> dict[str, float]:
        """Scores on the held-out samples, or nothing if there are none."""


class Trainer:
    """Advances `progress` to the end of `budget`. It waits for a GPU only to log a row."""

    def __init__(
        self,
        engine: TrainingEngine,
        data: TrainingData,
        budget: Budget,
        progress: Progress,
        output_directory: Path,
    ) -> None:
        self.engine, self.data, self.budget, self.progress = engine, data, budget, progress
        self.recipe, self.output_directory = engine.recipe, output_directory
        self.rank = get_rank()
        self._losses: list[Tensor] = []
        self._start_time: float | None = None

    def run(self, save_every: float, *, show_progress: bool) -> None:
        budget, progress = self.budget, self.progress
        if (reached := budget.get_progress(progress.step)) >= 1:
            return
        saved_time = time.monotonic()
        with create_progress_bar(
            enabled=show_progress,
            total=1,
            initial=self._estimate_elapsed_fraction(reached),
            leave=True,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
        ) as bar:
            for host_batches in self.data.load_steps(count(progress.step)):
                row, before = self._take_step(host_batches), reached
                estimate = budget.get_progress(progress.step)
                # These conditions are the same in every process.
                interval_counts = LOG_ROW_COUNT, self.recipe.validations
                is_log_due = any(crosses_interval(n, before, estimate) for n in interval_counts)
                is_save_due = self.rank == 0 and time.monotonic() - saved_time >= save_every
                if not (is_log_due or is_save_due):
                    continue
                row |= {"loss": self._read_mean_loss(), "seconds": self._read_clock()}
                if is_log_due:
                    budget.record(progress.step, self._broadcast_seconds(row["seconds"]))
                    reached = budget.get_progress(progress.step)
                if self.rank == 0:
                    self._log_row(row, crosses_interval(self.recipe.validations, before, reached))
                    bar.set_postfix_str(f"epoch {row['epoch']:.2f}, loss {row['loss']:.3f}", False)
                    bar.update(self._estimate_elapsed_fraction(reached) - bar.n)
                    if is_save_due or reached >= 1:
                        self._save_state()
                        saved_time = time.monotonic()
                if reached >= 1:
                    return

    def _take_step(self, host_batches: list[Any]) -> dict[str, float]:
        """Launch the next step, and return what its log row says of it."""
        recipe, data, step = self.recipe, self.data, self.progress.step
        midpoint = self.budget.get_progress(step + 0.5)
        size = schedule.draw_size(data.phases, recipe.seed, step, midpoint)
        lr_factor = schedule.get_lr_factor(recipe, midpoint, (step + 0.5) / data.steps_per_epoch)

        def assemble_batches() -> Iterator[tuple[Any, ...]]:
            for index, host_batch in enumerate(host_batches, self.rank * recipe.accumulate):
                torch.manual_seed(hash((recipe.seed, step, index)))  # for noise and dropout
                yield data.assemble_batch(host_batch, size)

        self._losses.append(self.engine.step(assemble_batches(), lr_factor, step))
        self.progress.step = step + 1
        epoch = (step + 1) / data.steps_per_epoch
        return {"step": step + 1, "epoch": epoch, "size": size, "lr": lr_factor * recipe.lr}

    def _read_mean_loss(self) -> float:
        """The mean since the last call. No state is saved after a loss that is not finite."""
        losses, self._losses = torch.stack(self._losses).tolist(), []
        for step, loss in enumerate(losses, self.progress.step - len(losses) + 1):
            if math.isnan(loss):
                raise TrainingError(
                    f"the loss is not finite at step {step}; {self.output_directory} keeps the "
                    "last good state, if one was saved. Try a lower lr in another directory"
                )
        return sum(losses) / len(losses)

    def _read_clock(self) -> float:
        """Seconds of training. The clock starts after the first step, which may compile."""
        if self._start_time is None:
            self._start_time = time.monotonic() - self.progress.seconds
        else:
            self.progress.seconds = time.monotonic() - self._start_time
        return self.progress.seconds

    def _broadcast_seconds(self, seconds: float) -> float:
        """The first process's clock, so that all processes stop at the same step."""
        if not (dist.is_initialized() and isinstance(self.budget, TimeBudget)):
            return seconds
        values = [seconds]
        dist.broadcast_object_list(values)
        return values[0]

    def _log_row(self, row: dict[str, float], is_validation_due: bool) -> None:
        scores = self.data.validate(self.engine) if is_validation_due else {}
        self.progress.log.append(row | scores)
        if scores:
            write_log(self.output_directory, self.progress.log)
            plot_curves(self.output_directory, self.progress.log)

    def _save_state(self) -> None:
        save_state(self.output_directory, self.progress, self.engine.state_dict())
        write_log(self.output_directory, self.progress.log)

    def _estimate_elapsed_fraction(self, progress: float) -> float:
        if isinstance(self.budget, TimeBudget):
            return progress
        return schedule.get_pixel_progress(self.data.phases, progress)
