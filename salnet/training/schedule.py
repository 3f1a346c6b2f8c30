"""The input size and learning rate of each step, as functions of the run's progress."""

import numpy as np

from salnet.training.recipe import Phase, Recipe
from salnet.training.sampling import SIZE_STREAM


def get_phases(recipe: Recipe, input_size: int) -> list[Phase]:
    return recipe.phases or [Phase(1, [input_size])]


def get_sizes(phases: list[Phase]) -> set[int]:
    return {size for phase in phases for size in phase.sizes}


def draw_size(phases: list[Phase], seed: int, step: int, progress: float) -> int:
    """The side of the images of `step`."""
    ends = np.cumsum([phase.share for phase in phases])
    phase = phases[int(np.searchsorted(ends, progress * ends[-1]))]
    return int(np.random.default_rng([seed, SIZE_STREAM, step]).choice(phase.sizes))


def get_pixel_progress(phases: list[Phase], progress: float) -> float:
    """The fraction of the run's pixels that were seen, which predicts time better than steps."""
    shares = np.array([0, *(phase.share for phase in phases)])
    pixels = np.cumsum(shares * [0, *(np.square(phase.sizes).mean() for phase in phases)])
    return float(np.interp(progress * shares.sum(), shares.cumsum(), pixels) / pixels[-1])


def get_lr_factor(recipe: Recipe, progress: float, epoch: float) -> float:
    """The fraction of the peak learning rate: linear warm-up, a plateau, and linear decay."""
    factor = min(1, progress / (recipe.warmup or 1e-12), (1 - progress) / (recipe.decay or 1e-12))
    return factor / 10 if 0 < recipe.drop_after < epoch else factor
