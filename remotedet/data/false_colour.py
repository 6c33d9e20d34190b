"""Which palette a false-colour thermal picture is in, and the levels that it was made from."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from remotedet.data.palettes import Palette, known_palettes
from remotedet.errors import UserError

_GRID = 40  # pixels are sampled on a square grid of this side
_SHORTLIST, _SHORTLIST_SAMPLES = 5, 96
_TOLERANCE = 20  # distance in RGB from a palette, in a flat area
_BLEED = 0.35  # JPEG and video store colour coarsely, so this share of the contrast around a pixel is added to it
_MIN_FIT = 0.8  # share of the samples within that distance; the rest may be overlays
_CLEAN_FIT = 0.92
_TIGHT = 0.25  # mean error, in tolerances, of a picture that was made with exactly this palette
_MIN_LEVELS = 32
_DULL, _VIVID = 40, 96  # the largest channel less the smallest
_LUMA = np.array([0.114, 0.587, 0.299], np.float32)
_ADVICE = "Export it as white-hot grey with no overlay"


class UnknownPaletteError(UserError):
    """A picture's colours do not tell its temperatures."""


@dataclass(frozen=True)
class _Samples:
    colours: np.ndarray  # (N, 3) float32 BGR
    tolerances: np.ndarray
    weights: np.ndarray  # sum to 1


@dataclass(frozen=True)
class _Fit:
    palette: Palette
    levels: np.ndarray  # of each sample
    errors: np.ndarray  # in tolerances
    cost: float


def palette_levels(picture: np.ndarray, name: str) -> np.ndarray:
    """From uint8 BGR to uint8 levels, 0 for the coldest. Refuses colour that follows no known palette."""
    return levels_in(picture, identify(picture, name))


def levels_in(picture: np.ndarray, palette: Palette) -> np.ndarray:
    luma = palette.colours @ _LUMA
    if (luma[16:] - luma[:-16]).min() > 4:
        # Brightness alone gives the level, and compression keeps it far sharper than colour.
        table = np.interp(range(256), np.maximum.accumulate(luma), range(256)).round().astype(np.uint8)
        return cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), table)
    return _level_table(palette).take(cv2.cvtColor(picture, cv2.COLOR_BGR2BGR565).view(np.uint16)[..., 0])


def identify(picture: np.ndarray, name: str) -> Palette:
    samples = _sample(picture)
    fits = _best_fits(samples) if len(samples.colours) else []
    if not fits or not _is_convincing(fits[0], samples):
        is_grey = np.median(np.ptp(samples.colours, axis=1)) < 8 if fits else True
        kind = "grey with marks or a tint, such as red-hot or an isotherm" if is_grey else "in no known palette"
        raise UnknownPaletteError(
            f"{name}: this thermal image is in colour, but {kind}, so its temperatures cannot be told. "
            f"{_ADVICE}, or check that rgb and tir are not swapped."
        )
    best, *others = fits
    rivals = [fit for fit in others if _is_rival(fit, best, samples)]
    if rivals:
        raise UnknownPaletteError(
            f"{name}: this thermal image is in colour that fits both the {best.palette.name} and the "
            f"{rivals[0].palette.name} palette, which disagree on what is hot. {_ADVICE}."
        )
    if best.palette.flaw:
        raise UnknownPaletteError(
            f"{name}: this thermal image is in colour, in the {best.palette.name} palette, which {best.palette.flaw}. "
            f"{_ADVICE}."
        )
    return best.palette


def follows(picture: np.ndarray, palette: Palette) -> bool:
    """Whether nothing speaks against a palette that is known already. That takes far less than to identify it."""
    samples = _sample(picture)
    return bool(samples.weights[_fit(palette, samples).errors >= 1].sum() <= 1 - _MIN_FIT)


def _sample(picture: np.ndarray) -> _Samples:
    height, width = picture.shape[:2]
    rows, columns = (np.linspace(0, side - 1, min(side, _GRID)).astype(int) for side in (height, width))
    centre, *around = (
        picture[(rows + down).clip(0, height - 1)[:, None], (columns + right).clip(0, width - 1)].reshape(-1, 3)
        for down, right in ((0, 0), (-2, -1), (-1, 2), (2, 1), (1, -2))
    )
    colours = centre.astype(np.float32)
    contrast = np.sqrt(np.square(np.stack(around) - colours).sum(2).max(0))
    # Black and white say nothing: they are also borders, letters, night and glare.
    telling = (centre.max(1) > 24) & (centre.min(1) < 232)
    colours, contrast = colours[telling], contrast[telling]
    # Each band of brightness gets a like say, or a dark ground would outvote all that tells a photograph apart.
    bands = (colours @ _LUMA).astype(int) // 16
    weights = 1 / (np.bincount(bands)[bands] + 0.02 * len(bands))
    return _Samples(colours, _TOLERANCE + _BLEED * contrast, weights / weights.sum())


def _best_fits(samples: _Samples) -> list[_Fit]:
    """Best first. A few samples, spread over the bands of brightness, rule out most palettes."""
    order = np.argsort(samples.colours @ _LUMA)
    ranks = (np.arange(_SHORTLIST_SAMPLES) + 0.5) / _SHORTLIST_SAMPLES
    few = order[np.searchsorted(np.cumsum(samples.weights[order]), ranks)]
    probe = _Samples(samples.colours[few], samples.tolerances[few], np.full(len(few), 1 / len(few)))
    shortlist = sorted(known_palettes(), key=lambda palette: _fit(palette, probe).cost)[:_SHORTLIST]
    return sorted((_fit(palette, samples) for palette in shortlist), key=lambda fit: fit.cost)


def _fit(palette: Palette, samples: _Samples) -> _Fit:
    levels = _nearest(samples.colours, palette.colours)
    errors = np.linalg.norm(samples.colours - palette.colours[levels], axis=1) / samples.tolerances
    return _Fit(palette, levels, errors, float(np.minimum(errors, 2) @ samples.weights))


def _nearest(points: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    closeness = points @ candidates.T
    closeness -= np.square(candidates).sum(1) / 2
    return closeness.argmax(1)


def _is_convincing(fit: _Fit, samples: _Samples) -> bool:
    """A dim or tinted photograph can lie along a straight stretch of a palette, but loosely, and takes no bend.

    So two of three signs are needed: a tight fit, a bend that is followed, and few samples left over.
    """
    near = fit.errors < 1
    colours, weights = samples.colours[near], samples.weights[near]
    if weights.sum() < _MIN_FIT:
        return False
    error = np.average(fit.errors[near], weights=weights)
    saturation = np.average(np.ptp(colours, axis=1), weights=weights)
    if np.ptp(fit.levels[near]) < _MIN_LEVELS:
        return bool(saturation > _VIVID and error < _TIGHT)
    centred = colours - np.average(colours, 0, weights)
    across = np.linalg.eigh((centred.T * weights) @ centred)[1][:, :2]
    straight_error = np.average(np.linalg.norm(centred @ across, axis=1) / samples.tolerances[near], weights=weights)
    signs = (error < _TIGHT, error < straight_error / 2, weights.sum() >= _CLEAN_FIT)
    return bool(saturation > _DULL and sum(signs) >= 2)


def _is_rival(other: _Fit, best: _Fit, samples: _Samples) -> bool:
    """Palettes share stretches, and some run through them the other way."""
    lead = other.errors - best.errors
    if other.cost > 1.25 * best.cost + 0.02 or (np.count_nonzero(lead > 0.5) > 2 and lead.min() > -0.5):
        return False
    (variance, covariance), (_, best_variance) = np.cov(other.levels, best.levels, aweights=samples.weights, ddof=0)
    is_flat = max(variance, best_variance) < 1
    return bool(not is_flat and covariance <= 0.8 * np.sqrt(variance * best_variance))


@cache
def _level_table(palette: Palette) -> np.ndarray:
    """The nearest level for each colour of 5, 6 and 5 bits. Brightness counts most, as compression keeps it best."""
    codes = np.arange(2**16, dtype=np.uint16).view(np.uint8).reshape(256, 256, 2)
    colours = cv2.cvtColor(codes, cv2.COLOR_BGR5652BGR) + np.array([4, 2, 4], np.float32)
    metric = np.column_stack([np.eye(3, dtype=np.float32), 3 * _LUMA])
    table = np.array([_nearest(row @ metric, palette.colours @ metric) for row in colours], np.uint8)
    table[colours.max(2) < 16], table[colours.min(2) > 240] = 0, 255  # borders and fill stay black and white
    return table.ravel()
