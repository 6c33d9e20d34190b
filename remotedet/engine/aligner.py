"""The align verb: measures how a pair of cameras relate, and writes the rig with a picture to judge it by."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from remotedet.data import thermal
from remotedet.data.common_view import CommonView
from remotedet.data.frames import Sources, read_frame, read_pictures, source_names
from remotedet.data.homography import Size, project, size_of, zoom_of
from remotedet.data.images import UnreadableImageError
from remotedet.data.pairing import pair_sources
from remotedet.data.rig import Rig
from remotedet.data.rig_estimate import LONGEST_SIDE, estimate_rig
from remotedet.data.rig_points import COLUMNS, fit_points
from remotedet.data.structure import Scene
from remotedet.engine.overlay import PANEL, overlay_picture
from remotedet.engine.pictures import save_picture
from remotedet.engine.run_folder import create_run_folder
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import AlignOptions, parse_options

_Sizes = dict[str, Size]


def align(**given: Any) -> Path:
    """Returns the rig's file. A failure writes nothing."""
    options = parse_options(AlignOptions, given)
    if options.rgb is None or options.tir is None:
        raise UserError("align needs rgb= and tir=: a pair of images, or folders of pairs from one rig.")
    pairs, scenes, sizes = _read(_choose_pairs(options))
    if options.points:
        matrix, model, error = fit_points(Path(options.points), sizes)
        method = f"{model}, fits the points to {error:.1f} RGB pixels"
    else:
        matrix, model, used = _estimate(pairs, scenes, sizes)
        method, pairs = f"{model}, from {len(used)} of {len(pairs)} pairs", used

    rig = Rig.from_matrix("the new rig", sizes, matrix)
    overlays = [overlay_picture(read_frame(pair, rig=rig, imgsz=PANEL)) for pair in pairs]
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


def _choose_pairs(options: AlignOptions) -> list[Sources]:
    """Spread over the whole recording, so that they show different scenes."""
    pairs = pair_sources({"rgb": options.rgb, "tir": options.tir})[0]
    return [pairs[index] for index in np.linspace(0, len(pairs) - 1, min(options.pairs, len(pairs))).astype(int)]


def _read(pairs: Sequence[Sources]) -> tuple[list[Sources], list[tuple[Scene, Scene]], _Sizes]:
    """The readable pairs, their scenes, and the sizes that they all have."""
    readable: list[Sources] = []
    scenes: list[tuple[Scene, Scene]] = []
    sizes: _Sizes = {}
    for pair in pairs:
        try:
            pictures = read_pictures(pair)
        except UnreadableImageError as error:
            if len(pairs) == 1:
                raise
            LOGGER.warning(f"{error} It is skipped.")
            continue
        for modality, picture in pictures.items():
            if (size := size_of(picture)) != sizes.setdefault(modality, size):
                raise UserError(
                    "{} is {}x{}, ".format(source_names(pair)[modality], *size)
                    + "but {} is {}x{}. ".format(source_names(readable[0])[modality], *sizes[modality])
                    + "A rig is for one size of frame from each camera: choose such pairs with a glob."
                )
        grey = cv2.cvtColor(pictures["rgb"], cv2.COLOR_BGR2GRAY)
        heat = thermal.apply_window(pictures["tir"], thermal.contrast_window(pictures["tir"]))
        readable.append(pair)
        scenes.append((Scene.of(grey, LONGEST_SIDE), Scene.of(heat, LONGEST_SIDE)))
    if not readable:
        raise UserError("None of the pairs can be read.")
    return readable, scenes, sizes


def _estimate(
    pairs: list[Sources], scenes: list[tuple[Scene, Scene]], sizes: _Sizes
) -> tuple[np.ndarray, str, list[Sources]]:
    if not (estimate := estimate_rig(scenes, (sizes["rgb"], sizes["tir"]))):
        raise UserError(
            "Registration failed: the RGB and thermal pictures have too few edges in common. Give a few well-lit pairs "
            "with detail all over, each taken at one moment and zoom. Or pick four or more spots in one pair, and "
            f"give points=FILE with rows of {' '.join(COLUMNS)}."
        )
    for pair, used in zip(pairs, estimate.used, strict=True):
        if not used:
            LOGGER.warning(
                f"{source_names(pair)['rgb']} is left out: it is too plain, or does not fit the others' rig."
            )
    return estimate.matrix, estimate.model, [pair for pair, used in zip(pairs, estimate.used, strict=True) if used]


def _describe(rig: Rig, sizes: _Sizes) -> str:
    view, centre = CommonView(rig, sizes), np.divide(sizes["tir"], 2)
    start, end = project(view.matrix, centre + np.array([[0, 0], [1, 0]]))
    turn = math.degrees(math.atan2(*(end - start)[::-1]))
    return (
        f"A thermal pixel spans {zoom_of(view.matrix, sizes['tir']):.2f} RGB pixels, turned by {turn:.1f} degrees. "
        + "Both cameras see {}x{} of the RGB frame's {}x{} pixels.".format(*view.size, *sizes["rgb"])
    )
