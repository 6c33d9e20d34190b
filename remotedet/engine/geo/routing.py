"""Which of predict's pairs are orthomosaics, and how those are tiled unless the user says."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from remotedet.data.geo.gdal import import_rasterio
from remotedet.data.geo.header import GeoHeader, read_geo_header
from remotedet.data.images import MAX_PIXELS
from remotedet.data.registration.homography import Size
from remotedet.data.thermal import FLOAT_WINDOW
from remotedet.engine.inference import Pair
from remotedet.engine.runtime import Runtime
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import PredictOptions

LEAST_DEFAULT_TILE = 512  # on smaller ones, most of the time would go to the overlap
LARGEST_PLAIN_SIDE = 2048  # without rasterio, a GeoTIFF up to this size is one frame


@dataclass(frozen=True, eq=False)
class Route:
    """Plain pairs share one, so that they can be batched."""

    options: PredictOptions
    headers: dict[str, GeoHeader | None] | None = None  # of an orthomosaic; a plain pair has none


def route_pairs(runtime: Runtime, pairs: Sequence[Pair], options: PredictOptions) -> list[Route]:
    plain, routes = Route(options), []
    warnings: dict[str, object] = {}  # each is given once
    for pair in pairs:
        headers = {modality: read_geo_header(source) for modality, source in pair.items()}
        placed = {key: header for key, header in headers.items() if header and header.transform is not None}
        route = plain
        if pinned := [key for key, header in headers.items() if header and header.control_points]:
            _refuse_other_control_points(pair, headers, pinned[0], options)
            warnings.setdefault("its control points are not used. For GeoJSON, run gdalwarp first.", pair[pinned[0]])
        if placed and all(isinstance(source, Path) for source in pair.values()):
            modality, header = next(iter(placed.items()))
            try:
                import_rasterio()
                route = Route(options, headers)
            except UserError as missing:
                if need := _need_of_rasterio(placed, options):
                    raise UserError(f"{' and '.join(map(str, pair.values()))}: {need}. {missing}") from None
                warnings.setdefault(f"read as a plain image, with no GeoJSON. {missing}", pair[modality])
                if max(header.size) > LARGEST_PLAIN_SIDE:
                    route = Route(tiled_by_default(runtime, options, header.size))
        routes.append(route)
    for warning, path in warnings.items():
        LOGGER.warning(f"{path}: {warning}")
    return routes


def tiled_by_default(runtime: Runtime, options: PredictOptions, size: Size) -> PredictOptions:
    """A scene that the model would have to shrink gets tiles as large as its frames."""
    if options.tile is not None or runtime.card.tiles.tile:
        return options
    height, width = runtime.image_bound(options.imgsz)
    if size[0] <= width and size[1] <= height and options.overlap is None and not options.tile_scales:
        return options
    side = max(height, width) if options.imgsz else max(height, width, LEAST_DEFAULT_TILE)
    return replace(options, tile=min([side, *(runtime.shape or ())]), imgsz=None)


def _need_of_rasterio(placed: dict[str, GeoHeader], options: PredictOptions) -> str:
    """Why reading these as plain images would not give a right result."""
    if len(placed) == 2 and not options.align and not placed["rgb"].same_grid(placed["tir"]):
        return "their grids differ, so they must be aligned by their georeferencing"
    if any(math.prod(header.size) > MAX_PIXELS for header in placed.values()):
        return f"over {MAX_PIXELS:,} pixels must be read by window"
    no_data = placed["tir"].no_data if "tir" in placed else None
    usual = (*FLOAT_WINDOW["no_data_marks"], *FLOAT_WINDOW["no_data_fills"])  # which the thermal window knows by itself
    if no_data and abs(no_data) < FLOAT_WINDOW["no_data_from"] and int(no_data) not in usual:
        return f"the no-data value {no_data:g} would pass for a temperature"
    return ""


def _refuse_other_control_points(
    pair: Pair, headers: dict[str, GeoHeader | None], pinned: str, options: PredictOptions
) -> None:
    stated = [
        header for header in headers.values() if header and (header.control_points or header.transform is not None)
    ]
    if not options.align and len({header.control_points for header in stated}) > 1:
        raise UserError(
            f"{pair[pinned]} is placed by control points that its partner does not share. Rectify it with gdalwarp, "
            "or give align=resize if both show just the same ground."
        )
