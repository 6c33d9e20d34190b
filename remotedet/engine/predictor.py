"""Predicts on the user's files or arrays, and writes the results as they come."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ultralytics.engine.results import Results

from remotedet.data.images import UnreadableImageError
from remotedet.data.pairing import pair_sources
from remotedet.engine.inference import Detections, Pair, detect
from remotedet.engine.result_files import ResultFiles
from remotedet.engine.results import as_results
from remotedet.engine.runtime import Runtime
from remotedet.engine.tables import dota_image_name
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import PredictOptions


def predict(runtime: Runtime, sources: Mapping[str, Any], options: PredictOptions, write: bool) -> Iterator[Results]:
    """Checks the sources at once, and detects as the results are asked for."""
    names = runtime.card.names
    pairs = _find_pairs(sources)
    images = [_image_name(pair, index) for index, pair in enumerate(pairs)]
    if options.save_dota:
        stem, uses = Counter(dota_image_name(Path(image).stem) for image in images).most_common(1)[0]
        if uses > 1:
            raise UserError(f"{uses} images are named '{stem}', and DOTA text could not tell them apart.")
    return _results(detect(runtime, pairs, options, classes=options.classes), names, images, options, write)


def _find_pairs(sources: Mapping[str, Any]) -> list[Pair]:
    pairs, orphans = pair_sources(dict(sources))
    for orphan in orphans:
        LOGGER.warning(f"{orphan} has no partner and is skipped.")
    if not pairs:
        raise UserError("No RGB file has a thermal partner. Files pair by name.")
    return pairs


def _image_name(pair: Pair, index: int) -> str:
    return next((str(source) for source in pair.values() if isinstance(source, Path)), f"image{index}")


def _results(
    outcomes: Iterator[Detections | UnreadableImageError],
    names: Sequence[str],
    images: list[str],
    options: PredictOptions,
    write: bool,
) -> Iterator[Results]:
    writer, detected = None, 0
    for index, (image, found) in enumerate(zip(images, outcomes, strict=True), 1):
        if not isinstance(found, Detections):
            if len(images) == 1:
                raise found
            LOGGER.warning(f"{found} It is skipped.")
            continue
        detected += 1
        result = as_results(image, found, names)
        if write:
            writer = writer or ResultFiles(names, options)
            writer.add(image, found)
            result.save_dir = str(writer.folder)
        if options.verbose:
            counts = ", ".join(f"{count} {names[number]}" for number, count in Counter(found.classes).items())
            LOGGER.info(
                f"{index}/{len(images)} {image}: {counts or 'nothing'}, {sum(found.milliseconds.values()):.0f} ms"
            )
        yield result
    if not detected:
        raise UserError("None of the images can be read.")
    if writer and options.verbose:
        LOGGER.info(f"Results are in {writer.folder}")
