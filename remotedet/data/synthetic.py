"""Draws a small aerial data set in which some vehicles show in only one modality."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

from remotedet.errors import UserError
from remotedet.geometry import boxes_to_corners

NAMES = ("car", "truck")
VEHICLE_SIDES = ((22.0, 11.0), (38.0, 14.0))
TRUCK_SHARE = 0.4
VISIBILITIES = ("both", "both", "rgb", "tir")
SMALLEST_SIZE = 32
SMALLEST_UNSCALED_SIZE = 96  # three full-size vehicles need this much room
OVERSAMPLING = 4
SUBPIXEL_BITS = 4

Colour = tuple[float, ...]  # blue, green, red
GROUNDS = ((84, 128, 104), (96, 140, 132), (112, 144, 160), (88, 120, 92))
PAINTS = ((48, 48, 220), (226, 124, 44), (240, 240, 240), (56, 208, 244), (40, 136, 244), (216, 200, 80))
ASPHALT, ROAD_PAINT, GLASS, CARGO = (98, 94, 92), (170, 174, 174), (72, 56, 44), (226, 230, 232)
NIGHT_LIGHT, LAMP_LIGHT = (0.50, 0.40, 0.35), (0.25, 0.50, 0.62)
GROUND_HEAT, ROAD_HEAT, TREE_HEAT, TANK_HEAT = 62, 84, 46, 190

# Parts as (rear, front, half width), in fractions of the vehicle's length and width, and their share of its heat.
CAR_PARTS = (
    ((-0.5, 0.5, 0.5), "paint", 0.88),
    ((0.24, 0.46, 0.36), "paint", 1.0),
    ((-0.33, 0.22, 0.38), "glass", 0.74),
    ((-0.22, 0.06, 0.38), "paint", 0.82),
)
TRUCK_PARTS = (
    ((-0.5, 0.5, 0.5), "paint", 1.0),
    ((0.35, 0.43, 0.4), "glass", 0.84),
    ((0.18, 0.23, 0.5), "glass", 0.7),
    ((-0.5, 0.18, 0.5), "cargo", 0.84),
)


@dataclass(frozen=True)
class Vehicle:
    kind: int
    box: tuple[float, float, float, float, float]  # its angle is the heading, over the whole circle
    visibility: str

    @property
    def disc(self) -> tuple[float, float, float]:
        x, y, length, width, _ = self.box
        return x, y, math.hypot(length, width) / 2


def draw_dataset(folder: str | Path, train: int, val: int, size: int = 128, seed: int = 0) -> Path:
    """Write `train` and `val` pairs with their labels, and return the path of their data YAML.

    visibility.json, beside it, says for each label row whether the vehicle shows in "both", "rgb" or "tir".
    """
    if size < SMALLEST_SIZE:
        raise UserError(f"Synthetic images must be at least {SMALLEST_SIZE} pixels wide, not {size}.")
    folder = Path(folder)
    description: dict = {"path": ".", "format": "yolo", "names": list(NAMES)}
    visibility: dict[str, dict[str, list[str]]] = {}
    for split_index, (split, count) in enumerate({"train": train, "val": val}.items()):
        description[split] = {part: f"{split}/{part}" for part in ("rgb", "tir", "labels")}
        for part in description[split].values():
            (folder / part).mkdir(parents=True, exist_ok=True)
        visibility[split] = {}
        for index in range(count):
            # A generator for each pair, so that no pair depends on how many others are drawn.
            random = np.random.default_rng([seed, split_index, index])
            vehicles = place_vehicles(random, size)
            rgb, thermal = draw_pair(random, vehicles, size, night=index % 2 == 1)
            stem = f"{split}{index:05d}"
            _write_png(folder / split / "rgb" / f"{stem}.png", rgb)
            _write_png(folder / split / "tir" / f"{stem}.png", thermal)
            (folder / split / "labels" / f"{stem}.txt").write_text(_yolo_rows(vehicles, size))
            visibility[split][stem] = [vehicle.visibility for vehicle in vehicles]
    (folder / "visibility.json").write_text(json.dumps(visibility))
    (folder / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False, default_flow_style=None))
    return folder / "data.yaml"


def place_vehicles(random: np.random.Generator, size: int) -> list[Vehicle]:
    """Three to six vehicles, apart and inside the frame, of which at least one is warm."""
    scale = min(size / SMALLEST_UNSCALED_SIZE, 1.0)
    while True:
        vehicles: list[Vehicle] = []
        for _ in range(random.integers(3, 7)):
            kind = int(random.random() < TRUCK_SHARE)
            zoom = scale * random.uniform(0.92, 1.08)
            length, width = (side * zoom * random.uniform(0.96, 1.04) for side in VEHICLE_SIDES[kind])
            radius = math.hypot(length, width) / 2
            if spot := _free_spot(random, radius, radius + 1, size, [vehicle.disc for vehicle in vehicles]):
                box = (*spot, length, width, random.uniform(-math.pi, math.pi))
                vehicles.append(Vehicle(kind, box, VISIBILITIES[random.integers(len(VISIBILITIES))]))
        if len(vehicles) >= 3 and any(vehicle.visibility != "rgb" for vehicle in vehicles):
            return vehicles


def draw_pair(
    random: np.random.Generator, vehicles: list[Vehicle], size: int, night: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A BGR image and a one-channel thermal image."""
    canvas = Canvas(size, GROUNDS[random.integers(len(GROUNDS))])
    for _ in range(random.integers(1, 3)):
        _draw_road(canvas, random, size)
    _draw_clutter(canvas, random, size, [vehicle.disc for vehicle in vehicles])
    for vehicle in vehicles:
        _draw_vehicle(canvas, random, vehicle)
    rgb, thermal = canvas.images()
    rgb *= (1 + 0.05 * _mottle(random, size))[..., None]
    thermal += 3 * _mottle(random, size)
    if night:
        # One lamp stands anywhere, so that a pool of light does not give a vehicle away.
        lamps = [vehicle.box[:2] for vehicle in vehicles if vehicle.visibility == "rgb"]
        rgb *= _night_light([*lamps, (random.uniform(0, size), random.uniform(0, size))], size)
    rgb += 2 * random.standard_normal((size, size, 1), np.float32)
    thermal += 2 * random.standard_normal((size, size), np.float32)
    return rgb.clip(0, 255).astype(np.uint8), thermal.clip(0, 255).astype(np.uint8)


class Canvas:
    """Both images, drawn large so that edges land where the labels say. A colour or heat of None leaves no trace."""

    def __init__(self, size: int, ground: Colour) -> None:
        side = size * OVERSAMPLING
        self.rgb = np.tile(np.array(ground, np.uint8), (side, 1))[None].repeat(side, axis=0)
        self.thermal = np.full((side, side), GROUND_HEAT, np.uint8)

    def bar(
        self, box: tuple[float, ...], extent: tuple[float, float, float], colour: Colour | None, heat: float | None
    ) -> None:
        """Fill the part of a box that `extent` gives as (rear, front, half width), in fractions of its sides."""
        x, y, length, width, angle = box
        rear, front, half = extent
        cos, sin = math.cos(angle), math.sin(angle)
        offsets = [(rear, -half), (front, -half), (front, half), (rear, half)]
        points = [(x + u * length * cos - v * width * sin, y + u * length * sin + v * width * cos) for u, v in offsets]
        outline = np.array([self._fixed_point(*point) for point in points], np.int32)
        for image, value in self._layers(colour, heat):
            cv2.fillConvexPoly(image, outline, value, shift=SUBPIXEL_BITS)

    def disc(self, x: float, y: float, radius: float, colour: Colour | None, heat: float | None) -> None:
        fixed_radius = round(radius * OVERSAMPLING * 2**SUBPIXEL_BITS)
        for image, value in self._layers(colour, heat):
            cv2.circle(image, self._fixed_point(x, y), fixed_radius, value, cv2.FILLED, shift=SUBPIXEL_BITS)

    def is_road(self, x: float, y: float) -> bool:
        return self.thermal[int(y * OVERSAMPLING), int(x * OVERSAMPLING)] == ROAD_HEAT

    def images(self) -> tuple[np.ndarray, np.ndarray]:
        rgb, thermal = self.rgb, self.thermal
        for _ in range(int(math.log2(OVERSAMPLING))):  # OpenCV halves far faster than it quarters
            rgb, thermal = (cv2.resize(i, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for i in (rgb, thermal))
        return rgb.astype(np.float32), thermal.astype(np.float32)

    def _layers(self, colour: Colour | None, heat: float | None) -> list[tuple[np.ndarray, Colour | float]]:
        return [(image, value) for image, value in ((self.rgb, colour), (self.thermal, heat)) if value is not None]

    @staticmethod
    def _fixed_point(x: float, y: float) -> tuple[int, int]:
        # Labels count from the corner of the first pixel, and OpenCV from its centre.
        return round((x * OVERSAMPLING - 0.5) * 2**SUBPIXEL_BITS), round((y * OVERSAMPLING - 0.5) * 2**SUBPIXEL_BITS)


def _draw_road(canvas: Canvas, random: np.random.Generator, size: int) -> None:
    x, y = random.uniform(0.2 * size, 0.8 * size, 2).tolist()
    road = (x, y, 2.6 * size, random.uniform(26, 36), random.uniform(0, math.pi))
    canvas.bar(road, (-0.5, 0.5, 0.5), ASPHALT, ROAD_HEAT)
    period = 14 / road[2]
    for start in np.arange(-0.5, 0.5, period).tolist():
        canvas.bar(road, (start, start + period / 2, 0.012), ROAD_PAINT, None)


def _draw_clutter(canvas: Canvas, random: np.random.Generator, size: int, discs: list[tuple[float, ...]]) -> None:
    """A round warm tank and some trees, so that being warm or standing out is not enough to be a vehicle."""
    discs, tank_drawn = list(discs), False
    for _ in range(random.integers(7, 13)):
        radius = random.uniform(4, 7.5)
        spot = _free_spot(random, radius, 0, size, discs)
        if spot is None or canvas.is_road(*spot):
            continue
        x, y = spot
        discs.append((x, y, radius))
        if not tank_drawn:
            tank_drawn = True
            canvas.disc(x, y, radius, (136, 140, 144), TANK_HEAT - 30)
            canvas.disc(x, y, radius * 0.7, (172, 176, 180), TANK_HEAT)
        else:
            canvas.disc(x, y, radius, (48, 84, 52), TREE_HEAT)
            canvas.disc(x - radius / 5, y - radius / 5, radius * 0.62, (58, 106, 66), TREE_HEAT + 5)


def _draw_vehicle(canvas: Canvas, random: np.random.Generator, vehicle: Vehicle) -> None:
    colours = {"paint": PAINTS[random.integers(len(PAINTS))], "glass": GLASS, "cargo": CARGO}
    warmth = random.uniform(200, 245)
    for extent, material, heat_share in (CAR_PARTS, TRUCK_PARTS)[vehicle.kind]:
        colour = None if vehicle.visibility == "tir" else colours[material]
        heat = None if vehicle.visibility == "rgb" else warmth * heat_share
        canvas.bar(vehicle.box, extent, colour, heat)


def _free_spot(
    random: np.random.Generator, radius: float, margin: float, size: int, discs: list[tuple[float, ...]]
) -> tuple[float, float] | None:
    for _ in range(50):
        x, y = random.uniform(margin, size - margin), random.uniform(margin, size - margin)
        if all(math.hypot(x - disc[0], y - disc[1]) > radius + disc[2] for disc in discs):
            return x, y
    return None


def _mottle(random: np.random.Generator, size: int) -> np.ndarray:
    coarse = random.standard_normal((size // 12, size // 12), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def _night_light(lamps: list[tuple[float, float]], size: int) -> np.ndarray:
    offsets = np.arange(size, dtype=np.float32) - np.array(lamps, np.float32)[..., None]  # (lamps, 2, size)
    falloff = np.exp(-np.minimum((offsets / 22) ** 2, 20))
    glow = (falloff[:, 1, :, None] * falloff[:, 0, None, :]).max(axis=0)
    return cv2.merge([ambient + lamp * glow for ambient, lamp in zip(NIGHT_LIGHT, LAMP_LIGHT, strict=True)])


def _yolo_rows(vehicles: list[Vehicle], size: int) -> str:
    corners = boxes_to_corners([vehicle.box for vehicle in vehicles]).reshape(-1, 8) / size
    return "".join(
        f"{vehicle.kind} {' '.join(f'{value:.6f}' for value in row)}\n"
        for vehicle, row in zip(vehicles, corners, strict=True)
    )


def _write_png(path: Path, image: np.ndarray) -> None:
    # cv2.imwrite fails silently, and on some systems cannot open a non-ASCII path.
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
