"""Predicts or tracks on videos and streams, and writes the results as they come."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, cast

import numpy as np
from ultralytics.engine.results import Results

from remotedet.data.false_colour import UnknownPaletteError
from remotedet.data.frames import read_frame
from remotedet.data.images import UnreadableImageError
from remotedet.data.registration.rig import load_rig
from remotedet.data.video.footage import Footage, FrameFootage, Moment, VideoFootage
from remotedet.data.video.source import is_video_source
from remotedet.engine.inference import Detections, detect
from remotedet.engine.interruption import stoppable
from remotedet.engine.pictures import as_bgr
from remotedet.engine.progress import progress_bar, verbosity
from remotedet.engine.results import as_results
from remotedet.engine.runtime import Runtime
from remotedet.engine.video.files import VideoFiles
from remotedet.engine.video.results import FrameResults
from remotedet.engine.video.tracking import Tracker
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import PredictOptions, TrackOptions

HELD_BYTES = 500_000_000  # of pictures in a list of results; later ones are read again when asked for
PATIENCE = 5  # seconds of footage in which a first usable frame must come

Detector = Callable[[list[Any]], Iterator[Any]]


def predict_video(
    runtime: Runtime, sources: Mapping[str, Any], options: PredictOptions, write: bool
) -> Iterator[Results]:
    """Checks the sources at once, and detects as the results are asked for."""
    results = _run(runtime, sources, options, write)
    next(results)  # now dropping the iterator closes the sources, even if it is never read
    return cast(Iterator[Results], stoppable(results))


def _run(
    runtime: Runtime, sources: Mapping[str, Any], options: PredictOptions, write: bool
) -> Generator[Results | None, None, None]:
    names = runtime.card.names
    tracker = Tracker(names, options) if isinstance(options, TrackOptions) else None
    tally = tracker.tally if tracker else None
    # A track needs its boxes of every class for its vote.
    classes = None if tracker else options.classes
    detector = partial(detect, runtime, options=options, classes=classes, rig=load_rig(options.align))
    detector([])  # checks the options
    with ExitStack() as resources:
        footage = _open(sources, options, resources)
        yield None
        files, frames, held, finished = None, 0, 0, False
        try:
            with ExitStack() as outputs:
                with verbosity(options.verbose):
                    bar = outputs.enter_context(progress_bar(cast(Any, None), "frames", footage.length))
                for moment, found in _detections(detector, footage, 1 if footage.live else options.batch):
                    found, ids = tracker.update(found, moment) if tracker else (found, None)
                    result = FrameResults(as_results(moment.image, found, names), moment, ids, tally)
                    if write:
                        files = files or outputs.enter_context(closing(VideoFiles(names, footage, options, tally)))
                        files.add(moment, found, ids)
                        result.save_dir = str(files.folder)
                    frames, held = frames + 1, held + result.orig_img.nbytes
                    if held > HELD_BYTES and not options.stream:
                        result.orig_img = partial(_picture_again, footage, moment.frame, runtime.card.border)
                    bar.update(1 if footage.live else moment.frame + 1 - bar.n)
                    yield result
            finished = True
        finally:
            for warning in footage.warnings(finished) + (tracker.warnings() if tracker else []):
                LOGGER.warning(warning)
            if frames and options.verbose:
                counts = ", ".join(f"{count:,} {name}" for name, count in tally.counts.items()) if tally else ""
                LOGGER.info(f"{'Finished' if finished else 'Stopped'} after {frames:,} frames.")
                if counts:
                    LOGGER.info(f"Counted: {counts}")
                if files:
                    LOGGER.info(f"Results are in {files.folder}")


def _open(sources: Mapping[str, Any], options: PredictOptions, resources: ExitStack) -> Footage:
    if isinstance(options, TrackOptions) and not any(map(is_video_source, sources.values())):
        return FrameFootage(sources, options.fps, options.vid_stride)
    footage = VideoFootage(sources, options.tir_delay, options.vid_stride, resources)
    if footage.live and not options.stream:
        raise UserError(
            "A live stream has no end, so its results cannot be a list. Pass stream=True and loop over them."
        )
    return footage


def _detections(detector: Detector, footage: Footage, batch: int) -> Iterator[tuple[Moment, Detections]]:
    """A frame that cannot be used, such as a camera's menu, costs only itself. At the start, the fault is the run's."""
    moments, detected, skipped, first_fault = iter(footage), False, 0, ""
    while group := list(itertools.islice(moments, batch)):
        for moment, found in zip(group, _outcomes(detector, group), strict=True):
            if isinstance(found, Detections):
                if skipped and not detected:
                    LOGGER.warning(f"The frames before frame {moment.frame:,} are skipped: {first_fault}")
                detected = True
                yield moment, found
                continue
            skipped, first_fault = skipped + 1, first_fault or _with_sources_named(found, footage)
            may_clear = isinstance(found, UnreadableImageError | UnknownPaletteError)
            if not detected and not (may_clear and skipped < max(PATIENCE * footage.rate, PATIENCE)):
                raise UserError(_with_sources_named(found, footage))
            if detected and skipped == 1:
                LOGGER.warning(f"Frame {moment.frame:,} is skipped: {first_fault}")
    if not detected:
        raise UserError(first_fault)
    if skipped > 1:
        LOGGER.warning(f"In all, {skipped:,} frames could not be used.")


def _with_sources_named(error: UserError, footage: Footage) -> str:
    fault = str(error)
    for modality, label in footage.source_names.items():
        fault = fault.replace(f"the {modality} array", label)
    return fault


def _outcomes(detector: Detector, group: list[Moment]) -> list[Detections | UserError]:
    try:
        return list(detector([moment.pair for moment in group]))
    except UserError as error:
        return [error] if len(group) == 1 else [_outcomes(detector, [moment])[0] for moment in group]


def _picture_again(footage: Footage, frame: int, border: int) -> np.ndarray:
    (picture,) = read_frame(footage.read_again(frame), border).originals.values()
    return as_bgr(picture)
