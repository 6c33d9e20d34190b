"""Predicts on the user's files or arrays, and writes the results as they come."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeAlias, cast

from ultralytics.engine.results import Results

from remotedet.data.geo.georeference import Georeference
from remotedet.data.geo.orthomosaic import Orthomosaic
from remotedet.data.images import UnreadableImageError
from remotedet.data.pairing import image_name, pair_sources
from remotedet.engine.geo.files import SceneFiles
from remotedet.engine.geo.geojson import GeoJsonFile
from remotedet.engine.geo.predictor import predict_orthomosaic
from remotedet.engine.geo.routing import Route, route_pairs
from remotedet.engine.inference import Detections, Pair, detect
from remotedet.engine.result_files import ResultFiles
from remotedet.engine.results import as_results
from remotedet.engine.runtime import Runtime
from remotedet.engine.tables import dota_image_name
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import PredictOptions

Outcome: TypeAlias = Detections | Results | UnreadableImageError  # Results are an orthomosaic's, written already


class _Output:
    """The run's files. Nothing is created before there is something to write."""

    def __init__(self, names: Sequence[str], options: PredictOptions) -> None:
        self._names, self._options = names, options
        self.geojson: GeoJsonFile | None = None

    @cached_property
    def files(self) -> ResultFiles:
        return ResultFiles(self._names, self._options)

    def for_scene(self, image: str, scene: Orthomosaic, place: Georeference | None) -> SceneFiles:
        if place and not self.geojson:
            self.geojson = GeoJsonFile(self.files.folder / "predictions.geojson")
        return SceneFiles(self.files, self.geojson, image, scene, place)


def predict(runtime: Runtime, sources: Mapping[str, Any], options: PredictOptions, write: bool) -> Iterator[Results]:
    """Checks the sources at once, and detects as the results are asked for."""
    names = runtime.card.names
    pairs = _find_pairs(sources)
    images = [image_name(pair, index) for index, pair in enumerate(pairs)]
    if options.save_dota:
        stem, uses = Counter(dota_image_name(Path(image).stem) for image in images).most_common(1)[0]
        if uses > 1:
            raise UserError(f"{uses} images are named '{stem}', and DOTA text could not tell them apart.")
    output = _Output(names, options) if write else None
    routed = zip(pairs, route_pairs(runtime, pairs, options), strict=True)
    runs = [
        _outcomes(runtime, [pair for pair, _ in run], route, output)
        for route, run in groupby(routed, lambda item: item[1])
    ]
    return _results(chain.from_iterable(runs), names, images, options, output)


def _find_pairs(sources: Mapping[str, Any]) -> list[Pair]:
    pairs, orphans = pair_sources(dict(sources))
    for orphan in orphans:
        LOGGER.warning(f"{orphan} has no partner and is skipped.")
    if not pairs:
        raise UserError("No RGB file has a thermal partner. Files pair by name.")
    return pairs


def _outcomes(runtime: Runtime, pairs: list[Pair], route: Route, output: _Output | None) -> Iterator[Outcome]:
    if route.headers is None:
        return detect(runtime, pairs, route.options, classes=route.options.classes)
    return (_orthomosaic(runtime, pair, route, output) for pair in pairs)


def _orthomosaic(runtime: Runtime, pair: Pair, route: Route, output: _Output | None) -> Outcome:
    paths, open_files = cast(dict[str, Path], pair), output.for_scene if output else None
    try:
        return predict_orthomosaic(runtime, paths, route.headers or {}, route.options, open_files)
    except UnreadableImageError as error:
        return error


def _results(
    outcomes: Iterator[Outcome],
    names: Sequence[str],
    images: list[str],
    options: PredictOptions,
    output: _Output | None,
) -> Iterator[Results]:
    detected = 0
    for index, (image, found) in enumerate(zip(images, outcomes, strict=True), 1):
        if isinstance(found, UnreadableImageError):
            if len(images) == 1:
                raise found
            LOGGER.warning(f"{found} It is skipped.")
            continue
        detected += 1
        result = as_results(image, found, names) if isinstance(found, Detections) else found
        if output:
            if isinstance(found, Detections):
                output.files.add(image, found)
            if output.geojson and detected == len(images):
                output.geojson.finish()
            result.save_dir = str(output.files.folder)
        if options.verbose:
            classes = Counter(result.obb.cls.int().tolist())
            counts = ", ".join(f"{count} {names[number]}" for number, count in classes.items())
            LOGGER.info(f"{index}/{len(images)} {image}: {counts or 'nothing'}, {sum(result.speed.values()):.0f} ms")
        yield result
    if not detected:
        raise UserError("None of the images can be read.")
    if output and options.verbose:
        LOGGER.info(f"Results are in {output.files.folder}")
