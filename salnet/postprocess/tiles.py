"""Covering the active cells of a grid with rectangles of a small total area."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tile(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def scale(self, factor: int) -> Tile:
        return Tile(*(factor * bound for bound in self))

    def expand(self, margin: int, shape: tuple[int, ...]) -> Tile:
        """The tile with `margin` on every side, clipped to an array of `shape`."""
        bottom, right = min(self.bottom + margin, shape[0]), min(self.right + margin, shape[1])
        return Tile(max(self.top - margin, 0), max(self.left - margin, 0), bottom, right)


def find_bounding_tile(mask: NDArray[np.bool_], top: int = 0, left: int = 0) -> Tile | None:
    """The bounding box of `mask`, whose first element is at (`top`, `left`); None if empty."""
    rows, columns = top + np.flatnonzero(mask.any(1)), left + np.flatnonzero(mask.any(0))
    if not len(rows):
        return None
    return Tile(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)


def plan_tiles(active: NDArray[np.bool_], margin: int, max_area: int) -> list[Tile]:
    """Disjoint tiles that cover `active`, of at most `max_area` cells each.

    A tile costs its area with `margin`, and is bisected where the halves cost less.
    """

    def compute_cost(tiles: list[Tile]) -> int:
        return sum(tile.expand(margin, active.shape).area for tile in tiles)

    def cover_region(region: Tile) -> list[Tile]:
        if (tile := find_bounding_tile(active[region.slices], region.top, region.left)) is None:
            return []
        if tile.area <= min(max_area, max(1, (3 * margin) ** 2)):
            return [tile]
        if tile.bottom - tile.top > tile.right - tile.left:
            middle = (tile.top + tile.bottom) // 2
            halves = tile._replace(bottom=middle), tile._replace(top=middle)
        else:
            middle = (tile.left + tile.right) // 2
            halves = tile._replace(right=middle), tile._replace(left=middle)
        parts = cover_region(halves[0]) + cover_region(halves[1])
        return parts if tile.area > max_area else min([tile], parts, key=compute_cost)

    return cover_region(Tile(0, 0, active.shape[0], active.shape[1]))
