"""The length of a run, in steps or in seconds, as a progress from 0 to 1."""

import math
from dataclasses import dataclass

from salnet.training.recipe import Recipe
from salnet.training.state import Progress

LOG_ROW_COUNT = 400


@dataclass
class StepBudget:
    step_count: int

    def get_progress(self, step: float) -> float:
        """The fraction of the run that is complete after `step` steps."""
        return step / self.step_count

    def record(self, step: int, seconds: float) -> None:
        """The clock has no effect on a run that is counted in steps."""


@dataclass
class TimeBudget:
    """Extrapolates from the last recorded time, since reading a GPU's progress would stall it."""

    max_seconds: float
    step: int = 0
    seconds: float = 0.0
    seconds_per_step: float = 0.0

    def get_progress(self, step: float) -> float:
        # Until a duration is known, each step ends a log interval, and is therefore timed.
        duration = self.seconds_per_step or self.max_seconds / LOG_ROW_COUNT
        return min(1, (self.seconds + (step - self.step) * duration) / self.max_seconds)

    def record(self, step: int, seconds: float) -> None:
        """Note that `step` steps were complete after `seconds`."""
        self.seconds_per_step = (seconds - self.seconds) / (step - self.step)
        self.step, self.seconds = step, seconds


Budget = StepBudget | TimeBudget


def create_budget(recipe: Recipe, step_count: int, progress: Progress) -> Budget:
    """The recipe's `minutes` if it has any, and otherwise `step_count`."""
    if recipe.minutes:
        return TimeBudget(60 * recipe.minutes, progress.step, progress.seconds)
    return StepBudget(step_count)


def crosses_interval(interval_count: int, before: float, after: float) -> bool:
    """Whether one of `interval_count` equal intervals of a run ends in (`before`, `after`]."""
    return math.floor(after * interval_count + 1e-9) > math.floor(before * interval_count + 1e-9)
