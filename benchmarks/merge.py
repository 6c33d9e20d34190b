"""Times the merging of a large scene's tiles, each full of synthetic boxes: `python benchmarks/merge.py`."""

import numpy as np
from timing import best_times, describe_hardware

from remotedet.data.tiling import Tiling
from remotedet.geometry import merge_tiles

TILING, BOXES_A_TILE = Tiling(1024, 200, (0.5, 1.0, 1.5)), 2000


def measure(side: int) -> None:
    random = np.random.default_rng(0)
    tiles = np.repeat(TILING.tiles((side, side)), BOXES_A_TILE, axis=0)
    count = len(tiles)
    lengths = random.lognormal(np.log(30), 0.8, count) / tiles[:, 4]
    centres, angles = random.uniform(tiles[:, :2], tiles[:, 2:4]), random.uniform(-1.57, 1.57, count)
    boxes = np.column_stack([centres, lengths, lengths * random.uniform(0.2, 1, count), angles])
    arguments = boxes, 10 ** random.uniform(-3, 0, count), random.integers(3, size=count), tiles, (side, side), 0.4
    seconds = best_times({"merge": lambda: merge_tiles(*arguments)}, repeats=1)["merge"]
    print(f"{side}x{side}: {count:,} boxes in {seconds:.2f} s")


if __name__ == "__main__":
    print(describe_hardware())
    for side in (4000, 13000):
        measure(side)
