"""Detects in one orthomosaic, and writes its objects as soon as no later tile can change them."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from remotedet.data.geo.georeference import Georeference
from remotedet.data.geo.header import GeoHeader
from remotedet.data.geo.orthomosaic import Orthomosaic, open_orthomosaic
from remotedet.data.registration.drift import realign
from remotedet.data.registration.homography import outline
from remotedet.data.registration.rig import load_rig
from remotedet.data.tiling import Tile, Tiling
from remotedet.engine.geo.files import SceneFiles
from remotedet.engine.geo.results import SceneResults
from remotedet.engine.geo.routing import tiled_by_default
from remotedet.engine.interruption import deferred_stop
from remotedet.engine.network_pass import Prepared, prepare_tile, since, suppress
from remotedet.engine.progress import progress_bar, verbosity
from remotedet.engine.runtime import Runtime
from remotedet.engine.tiled import TileMerger, run_tiles
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import PredictOptions

TILES_A_WRITE = 32  # at least; writing waits for the end of a row
MOST_STRETCH = 1.2  # of a pixel on the ground


def predict_orthomosaic(
    runtime: Runtime,
    pair: Mapping[str, Path],
    headers: Mapping[str, GeoHeader | None],
    options: PredictOptions,
    open_files: Callable[[str, Orthomosaic, Georeference | None], SceneFiles] | None,
) -> SceneResults:
    image = str(next(iter(pair.values())))
    with open_orthomosaic(pair, headers, load_rig(options.align)) as scene:
        tiling = _tiling(runtime, options, scene)
        sweep = _Sweep(runtime, scene, tiling, options)
        with verbosity(options.verbose and len(sweep.tiles) > 1):
            place, (width, height) = _usable_place(scene, image), scene.size
            LOGGER.info(f"{image}: {width:,} x {height:,} pixels in {len(sweep.tiles):,} tiles ({tiling}).")
            with scene.reading(max(tile.size[1] for tile in sweep.tiles)), deferred_stop() as stop:
                files = open_files(image, scene, place) if open_files else None
                try:
                    sweep.run(files, stop)
                finally:
                    rows = sweep.finish(files, image)
    speed = {stage: sweep.merger.milliseconds[stage] for stage in ("preprocess", "inference", "postprocess")}
    if not speed["inference"]:
        LOGGER.warning(f"{image}: no pixel holds data{' in both files' if len(pair) > 1 else ''}.")
    return SceneResults(next(scene.previews()), scene.size, image, runtime.card.names, rows, speed, place)


class _Sweep:
    """Goes through a scene's tiles from the top down."""

    def __init__(self, runtime: Runtime, scene: Orthomosaic, tiling: Tiling, options: PredictOptions) -> None:
        self.runtime, self.scene, self.tiling, self.options = runtime, scene, tiling, options
        self.tiles = sorted(tiling.tiles(scene.region.size), key=lambda tile: tile.top)
        self.merger = TileMerger(scene.region.size, options)
        self._done = 0
        self._settled: list[np.ndarray] = []
        self._seen: dict[Tile, np.ndarray] = {}  # where the tiles that are loaded hold data

    def run(self, files: SceneFiles | None, stop: list[int]) -> None:
        tiles, options, written = self.tiles, self.options, 0
        # The readers must have ended before the files are closed.
        with closing(run_tiles(self.runtime, self._load, tiles, options)) as items, progress_bar(tiles, "tiles") as bar:
            for tile, item in zip(tiles, items, strict=True):
                if item:
                    item.candidates = _centred_on_data(item.candidates, self._seen.pop(tile))
                    self.merger.add(tile, suppress(item, options, options.classes), item.milliseconds)
                self._done += 1
                bar.update(1)
                if stop:
                    break
                if written + TILES_A_WRITE <= self._done < len(tiles) and tiles[self._done].top > tile.top:
                    self._settle(files, tiles[self._done].top)
                    written = self._done

    def finish(self, files: SceneFiles | None, image: str) -> np.ndarray:
        """All that was found, most confident first, however far the sweep came."""
        self._settle(files, None)
        rows = np.concatenate(self._settled)
        rows, is_whole = rows[np.argsort(-rows[:, 5], kind="stable")], self._done == len(self.tiles)
        if not is_whole:
            kept = f" The {len(rows):,} objects found so far are in {files.folder}" if files else ""
            LOGGER.warning(f"Stopped after {self._done:,} of the {len(self.tiles):,} tiles of {image}.{kept}")
        if files:
            files.finish(rows, self.tiling, is_whole)
        return rows

    def _settle(self, files: SceneFiles | None, frontier: int | None) -> None:
        rows = self.merger.take(frontier)
        rows[:, :2] += self.scene.region[:2]
        self._settled.append(rows)
        if files:
            files.add(rows)

    def _load(self, tile: Tile) -> Prepared | None:
        started, size = time.perf_counter(), self.tiling.input_size(tile)
        if (view := self.scene.read(tile, size)) is None:
            return None
        pixels, self._seen[tile] = view
        if self.runtime.card.realigns(self.options.realign):
            realign(pixels, self.runtime.card.follow)
        item = prepare_tile(self.runtime, self.tiling, lambda _: pixels, tile)
        item.gains, item.milliseconds["preprocess"] = np.divide(size, tile.size), since(started)
        return item


def _tiling(runtime: Runtime, options: PredictOptions, scene: Orthomosaic) -> Tiling:
    """A scene that is one frame is one tile, zoomed to fit."""
    if tiling := runtime.tiling(tiled_by_default(runtime, options, scene.size)):
        return tiling
    height, width = runtime.image_bound(options.imgsz)
    return Tiling(max(height, width), 0, (min(width / scene.size[0], height / scene.size[1]),))


def _usable_place(scene: Orthomosaic, image: str) -> Georeference | None:
    """Tries the georeferencing on one pixel, before any time is spent."""
    place = scene.georeference
    if place is None or not place.is_on_earth:
        LOGGER.warning(f"{image} names no coordinate system on the Earth, so it gets no GeoJSON.")
        return None
    try:
        pixel = place.footprints(outline((1, 1))[None] + np.reshape(scene.region, (2, 2)).mean(0))
    except UserError as error:
        LOGGER.warning(f"{error} It gets no GeoJSON.")
        return None
    if pixel.lengths[0] > MOST_STRETCH * pixel.widths[0]:
        LOGGER.warning(
            f"A pixel of {place.name} covers {pixel.lengths[0]:.3g} x {pixel.widths[0]:.3g} m, so objects look "
            "stretched to the model. It does better on a copy in a projected system, such as UTM."
        )
    return place


def _centred_on_data(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    columns, lines = np.nan_to_num(rows[:, :2]).clip(0, np.subtract(seen.shape[::-1], 1)).astype(int).T
    return rows[seen[lines, columns]]
