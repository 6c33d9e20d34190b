"""Fits a homography to matching points, in no more freedom than they call for."""

from typing import NamedTuple

import numpy as np

from remotedet.data.registration.homography import project, shift

# Each model's parameters as the first eight entries of a 3x3 matrix.
_SIMILARITY = [[1, 0, 0, 0, 1, 0, 0, 0], [0, -1, 0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 0]]
MODELS = {"similarity": np.array(_SIMILARITY).T, "affine": np.eye(8)[:, :6], "homography": np.eye(8)}
ROUNDS, CELLS = 8, 6  # of reweighting; along each side of the view
CLOSE = 2  # pixels: the least tolerance, and the one by which models are compared
RICHER_GAIN = 1.1  # how much more support a richer model needs; parallax alone gives it some


class Matches(NamedTuple):
    sources: np.ndarray  # (N, 2)
    targets: np.ndarray  # (N, 2)
    shapes: np.ndarray  # (N, 2, 2): scales an error by how much it matters, which is little along a straight edge
    weights: np.ndarray  # (N,)

    def errors(self, matrix: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.shapes @ (project(matrix, self.sources) - self.targets)[..., None], axis=(1, 2))


def fit(matches: Matches, model: str) -> np.ndarray:
    """By weighted least squares. Raises LinAlgError if the points leave the model open, as those on a line do."""
    before, after = _centring(matches.sources), _centring(matches.targets)
    sources, targets = project(before, matches.sources), project(after, matches.targets)
    rows = np.zeros((len(sources), 2, 8))
    rows[:, 0, :3] = rows[:, 1, 3:6] = np.column_stack([sources, np.ones(len(sources))])
    rows[..., 6:] = -targets[:, :, None] * sources[:, None]
    scaling, basis = matches.shapes * np.sqrt(matches.weights)[:, None, None], MODELS[model]
    left, right = (scaling @ rows).reshape(-1, 8) @ basis, (scaling @ targets[..., None]).ravel()
    parameters, _, rank, _ = np.linalg.lstsq(left, right, rcond=0.01)
    if rank < len(parameters):
        raise np.linalg.LinAlgError(model)
    return np.linalg.inv(after) @ np.append(basis @ parameters, 1).reshape(3, 3) @ before


def _centring(points: np.ndarray) -> np.ndarray:
    gain = 1 / max(float(np.sqrt(points.var(0).sum())), 1e-9)
    return np.diag([gain, gain, 1]) @ shift(*-points.mean(0))


def fit_robustly(
    matches: Matches, start: np.ndarray, models: tuple[str, ...], leeway: float
) -> tuple[np.ndarray, str] | None:
    """Of `models`, from the simplest on, the best supported by matches of which many are wrong.

    Every part of the view has a like say. A match loses its own at about `leeway` times the median error.
    """
    matches = matches._replace(weights=_evened(matches))
    best, needed = None, 0.0
    for model in models:
        matrix = start
        try:
            for _ in range(ROUNDS):
                errors = matches.errors(matrix)
                tolerance = max(leeway * _weighted_median(errors, matches.weights), CLOSE)
                matrix = fit(matches._replace(weights=matches.weights * _agreement(errors, tolerance) ** 2), model)
        except np.linalg.LinAlgError:
            break
        if (support := matches.weights @ _agreement(matches.errors(matrix), CLOSE)) > needed:
            best, needed = (matrix, model), support
        needed *= RICHER_GAIN
    return best


def _evened(matches: Matches) -> np.ndarray:
    """The weights of each cell of a grid add up to about 1, unless it holds next to nothing."""
    places = matches.targets - matches.targets.min(0)
    cells = (places / (places.max(0) + 1) * CELLS).astype(int) @ (1, CELLS)
    totals = np.bincount(cells, matches.weights)[cells]
    return matches.weights / (totals + 0.1 * np.median(totals))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort()
    return float(np.interp(weights.sum() / 2, weights[order].cumsum(), values[order]))


def _agreement(errors: np.ndarray, tolerance: float) -> np.ndarray:
    """Geman and McClure's. Least squares weighted by its square raises its sum."""
    return 1 / (1 + (errors / tolerance) ** 2)
