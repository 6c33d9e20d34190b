"""How well `remotedet align` recovers known warps of real pairs, beside OpenCV's SIFT and ECC.

python benchmarks/registration.py DRONEVEHICLE_FOLDER MSRS_FOLDER
"""

import itertools
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from remotedet.data.frames import read_frame
from remotedet.data.registration.estimate import LONGEST_SIDE, estimate_rig
from remotedet.data.registration.homography import from_opencv, project, shift, size_of, warp
from remotedet.data.registration.structure import Scene, edge_field, inner_summit, shift_scores

SEED, GOOD, WRONG = 2027, 3, 15  # the last two in RGB pixels


def ours(pairs):
    scenes = [(Scene.of(rgb, LONGEST_SIDE), Scene.of(tir, LONGEST_SIDE)) for rgb, tir in pairs]
    found = estimate_rig(scenes, tuple(map(size_of, pairs[0])))
    return found.matrix if found else None


def sift(pairs):
    """Lowe's ratio test on contrast-equalised pictures, the matches of all pairs pooled, and RANSAC."""
    detector, equalise, points = cv2.SIFT_create(2000), cv2.createCLAHE(3).apply, []
    for pair in pairs:
        (targets, known), (sources, asked) = (detector.detectAndCompute(equalise(each), None) for each in pair)
        if min(len(targets), len(sources)) > 1:
            for best, second in cv2.BFMatcher().knnMatch(asked, known, 2):
                if best.distance < 0.8 * second.distance:
                    points.append((sources[best.queryIdx].pt, targets[best.trainIdx].pt))
    if len(points) < 4:
        return None
    matrix = cv2.findHomography(*np.float32(points).transpose(1, 0, 2), cv2.RANSAC, 3)[0]
    return None if matrix is None else from_opencv(matrix)


def ecc(pairs):
    """An affine fit on the first pair's gradient magnitudes, down a pyramid of four levels."""
    levels = [[np.float32(picture) for picture in pairs[0]]]
    for _ in range(3):
        levels.insert(0, [cv2.pyrDown(picture) for picture in levels[0]])
    matrix, stop = np.eye(2, 3, dtype=np.float32), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4)
    for level in levels:
        rgb, tir = (cv2.magnitude(cv2.Sobel(each, -1, 1, 0), cv2.Sobel(each, -1, 0, 1)) for each in level)
        matrix[:, 2] *= 2
        try:
            matrix = cv2.findTransformECC(tir, rgb, matrix, cv2.MOTION_AFFINE, stop)[1]
        except cv2.error:
            return None
    return from_opencv(np.vstack([matrix, (0, 0, 1)]))


METHODS = {"remotedet": ours, "SIFT": sift, "ECC": ecc}


def read(files, partner, border=0):
    frames = [read_frame({"rgb": file, "tir": partner(file)}, border).pixels for file in sorted(files)]
    return [(cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY), pixels[..., 3].copy()) for pixels in frames]


def about_centre(size, zoom, degrees, move, keystone=(0, 0)):
    tilt = np.vstack([cv2.getRotationMatrix2D((0, 0), degrees, zoom), (*keystone, 1)])
    return shift(*np.divide(size, 2) + move) @ tilt @ shift(*np.divide(size, -2))


def error(matrix, applied, own, size):
    """The mean over a grid of the thermal pixels that the warp kept. `own` is where they belong in the RGB frame."""
    grid = np.stack(np.meshgrid(*(np.linspace(0, side, 17) for side in size)), -1).reshape(-1, 2)
    moved = project(applied, grid)
    kept = ((moved >= 0) & (moved <= size)).all(1)
    return np.linalg.norm(project(matrix, moved[kept]) - project(own, grid[kept]), axis=1).mean()


def recovery(title, groups, warps, keystone=0.0, zooms=(1 / 1.5, 1.5)):
    random, size = np.random.default_rng(SEED), size_of(groups[0][0][0])
    rows = {name: [] for name in METHODS}
    for group in groups:
        own = ours(group)
        for _ in range(warps):
            zoom = np.exp(random.uniform(*np.log(zooms)))
            degrees, move = random.uniform(-3, 3), random.uniform(-40, 40, 2)
            applied = about_centre(size, zoom, degrees, move, random.uniform(-keystone, keystone, 2))
            warped = [(rgb, warp(tir, applied, size, fill=0)) for rgb, tir in group]
            for name, method in METHODS.items():
                started, matrix = time.process_time(), method(warped)
                errors = [
                    np.inf if matrix is None or truth is None else error(matrix, applied, truth, size)
                    for truth in (np.eye(3), own)
                ]
                rows[name].append((*errors, time.process_time() - started))
    for name, results in rows.items():
        plain, corrected, seconds = np.array(results).T
        outcome = f"{np.isinf(plain).sum()} failed | {(np.isfinite(plain) & (plain > WRONG)).sum()} wrong"
        scores = " | ".join(f"{np.median(each):.1f} px, {(each <= GOOD).sum()} good" for each in (plain, corrected))
        print(f"{title} | {len(plain)} trials | {name} | {scores} | {outcome} | {seconds.mean():.2f} s", flush=True)


def unrelated(groups):
    for name, method in METHODS.items():
        print(f"unrelated | {name} | answers {sum(method(group) is not None for group in groups)} of {len(groups)}")


def local_offsets(title, pairs, side=128):
    """Square by square, the one shift that best suits all the pairs as released, and again through their rig."""
    size = size_of(pairs[0][0])
    for state, matrix in (("as released", np.eye(3)), ("through the rig", ours(pairs))):
        scenes = [(Scene.of(rgb, LONGEST_SIDE), Scene.of(tir, LONGEST_SIDE).warped(matrix, size)) for rgb, tir in pairs]
        fields = np.array([[edge_field(scene) for scene in pair] for pair in scenes])
        moves = []
        for top, left in itertools.product(*(range(0, length - side + 1, side // 2) for length in size[::-1])):
            scores = sum(shift_scores(*pair[:, top : top + side, left : left + side], 0.1) for pair in fields)
            if (peak := inner_summit(scores)) is not None:
                moves.append(np.hypot(*(peak - len(scores) // 2)))
        print(f"{title}, {state} | local offset: mean {np.mean(moves):.1f} px, largest {np.max(moves):.1f} px")


def main():
    cv2.setNumThreads(1)
    dronevehicle, msrs = map(Path, sys.argv[1:])
    drone = read(dronevehicle.glob("train/trainimg/*"), lambda file: file.parents[1] / "trainimgr" / file.name, 100)[:5]
    day, night = (
        read(msrs.glob(f"val/rgb/*{letter}.*"), lambda file: file.parents[1] / "tir" / file.name) for letter in "DN"
    )
    fours = [day[start :: len(day) // 4] for start in range(len(day) // 4)]
    print("set | trials | method | against the warp | with the pairs' own offset taken out | failed | wrong | CPU time")
    recovery("DroneVehicle, 5 pairs", [drone], 10)
    recovery("DroneVehicle, 5 pairs, keystone", [drone], 5, keystone=1.5e-4)
    recovery("DroneVehicle, 5 pairs, zoom 2 to 4", [drone], 4, zooms=(2, 4))
    recovery("DroneVehicle, 1 pair", [[pair] for pair in drone], 4)
    recovery("MSRS day, 4 pairs", fours, 1)
    recovery("MSRS day, 1 pair", [[pair] for pair in day], 1)
    recovery("MSRS night, 1 pair", [[pair] for pair in night[::2]], 1)
    strangers = [(rgb, day[index - len(day) // 2][1]) for index, (rgb, _) in enumerate(day)]
    mixed = [(day[index][0], tir) for index, (_, tir) in enumerate(drone)]
    unrelated([[pair] for pair in strangers[::2] + mixed] + [strangers[1::9], strangers[4::9]])
    local_offsets("DroneVehicle", drone)
    local_offsets("MSRS day", day[::4])


if __name__ == "__main__":
    main()
