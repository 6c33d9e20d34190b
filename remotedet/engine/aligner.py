"""The align verb: measures how a pair of cameras relate, and writes the rig with a picture to judge it by."""

import math
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from remotedet.data import thermal
from remotedet.data.frames import Sources, read_frame, read_pictures
from remotedet.data.pairing import pair_sources
from remotedet.data.registration.common_view import CommonView
from remotedet.data.registration.estimate import LONGEST_SIDE, estimate_rig
from remotedet.data.registration.homography import Size, project, size_of, zoom_of
from remotedet.data.registration.points import COLUMNS, fit_points
from remotedet.data.registration.rig import Rig
from remotedet.data.registration.structure import Scene
from remotedet.data.video.samples import sample_pairs
from remotedet.data.video.source import is_video_source
from remotedet.engine.overlay import PANEL, overlay_picture
from remotedet.engine.pictures import save_picture
from remotedet.engine.run_folder import create_run_folder
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import AlignOptions, parse_options

_Sizes = dict[str, Size]


class _Pair(NamedTuple):
    name: str
    sources: Sources
    sizes: _Sizes
    scenes: tuple[Scene, Scene]

    def __str__(self) -> str:
        return "{} (RGB {}x{}, thermal {}x{})".format(self.name, *self.sizes["rgb"], *self.sizes["tir"])


def align(**given: Any) -> Path:
    """Returns the rig's file. A failure writes nothing."""
    options = parse_options(AlignOptions, given)
    if options.rgb is None or options.tir is None:
        raise UserError("align needs rgb= and tir=: two images, folders or videos from one rig.")
    pairs = _read(_choose_pairs(options))
    sizes = pairs[0].sizes
    if options.points:
        matrix, model, error = fit_points(Path(options.points), sizes)
        method = f"{model}, fits the points to {error:.1f} RGB pixels"
    else:
        matrix, model, used = _estimate(pairs, sizes)
        method, pairs = f"{model}, from {len(used)} of {len(pairs)} pairs", used

    rig = Rig.from_matrix("the new rig", sizes, matrix)
    overlays = [overlay_picture(read_frame(pair.sources, rig=rig, imgsz=PANEL)) for pair in pairs]
    folder = create_run_folder("align", options)
    rig.save(folder / "rig.yaml")
    for index, picture in enumerate(overlays, 1):
        save_picture(folder / f"overlay{index if index > 1 else ''}.jpg", picture)
    if options.verbose:
        LOGGER.info(
            f"Registered ({method}). {_describe(rig, sizes)}\n"
            f"Look at {folder / 'overlay.jpg'}, then give align={folder / 'rig.yaml'} to the other verbs."
        )
    return folder / "rig.yaml"


def _choose_pairs(options: AlignOptions) -> Sequence[Sources]:
    """Spread over the whole recording, so that they show different scenes."""
    sources = {"rgb": options.rgb, "tir": options.tir}
    if any(map(is_video_source, sources.values())):
        return sample_pairs(sources, options.pairs, options.tir_delay)
    pairs = pair_sources(sources)[0]
    return [pairs[index] for index in np.linspace(0, len(pairs) - 1, min(options.pairs, len(pairs))).astype(int)]


def _read(chosen: Sequence[Sources]) -> list[_Pair]:
    """Those that can be read, which all have the same sizes."""
    pairs: list[_Pair] = []
    errors: list[UserError] = []
    for number, sources in enumerate(chosen, 1):
        try:
            pictures = read_pictures(sources)
        except UserError as error:  # a damaged file, or a frame too plain to show its palette
            errors.append(error)
            continue
        grey = cv2.cvtColor(pictures["rgb"], cv2.COLOR_BGR2GRAY)
        heat = thermal.apply_window(pictures["tir"], thermal.contrast_window(pictures["tir"]))
        name = str(sources["rgb"]) if isinstance(sources["rgb"], Path) else f"Pair {number} of {len(chosen)}"
        sizes = {modality: size_of(picture) for modality, picture in pictures.items()}
        pairs.append(_Pair(name, sources, sizes, (Scene.of(grey, LONGEST_SIDE), Scene.of(heat, LONGEST_SIDE))))
        if sizes != pairs[0].sizes:
            raise UserError(f"{pairs[0]} and {pairs[-1]} differ. A rig is for one size of frame from each camera.")
    if not pairs:
        raise errors[0]
    for cause in errors:
        LOGGER.warning(f"{cause} It is skipped.")
    return pairs


def _estimate(pairs: list[_Pair], sizes: _Sizes) -> tuple[np.ndarray, str, list[_Pair]]:
    if not (estimate := estimate_rig([pair.scenes for pair in pairs], (sizes["rgb"], sizes["tir"]))):
        raise UserError(
            "Registration failed: the RGB and thermal pictures have too few edges in common. Give a few well-lit pairs "
            "with detail all over, each taken at one moment and zoom. Or pick four or more spots in one pair, and "
            f"give points=FILE with rows of {' '.join(COLUMNS)}."
        )
    for pair, used in zip(pairs, estimate.used, strict=True):
        if not used:
            LOGGER.warning(f"{pair.name} is left out: it is too plain, or does not fit the others' rig.")
    return estimate.matrix, estimate.model, list(compress(pairs, estimate.used))


def _describe(rig: Rig, sizes: _Sizes) -> str:
    view, centre = CommonView(rig, sizes), np.divide(sizes["tir"], 2)
    start, end = project(view.matrix, centre + np.array([[0, 0], [1, 0]]))
    turn = math.degrees(math.atan2(*(end - start)[::-1]))
    return (
        f"A thermal pixel spans {zoom_of(view.matrix, sizes['tir']):.2f} RGB pixels, turned by {turn:.1f} degrees. "
        + "Both cameras see {}x{} of the RGB frame's {}x{} pixels.".format(*view.size, *sizes["rgb"])
    )
