"""What an export records about itself: each value as JSON text, under its own key."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from remotedet.data.letterbox import PAD_VALUE
from remotedet.data.thermal import FLOAT_WINDOW
from remotedet.data.tiling import choose_tiling, stored_tiling
from remotedet.engine.runtime import ModelCard
from remotedet.engine.stamp import require_readable, stamp
from remotedet.errors import UserError
from remotedet.options.tiling import TileOptions

FORMAT_VERSION = 1
LAYOUT = {
    "inputs": "float32 0-1; rgb (B, 3, H, W) in RGB order, tir (B, 1, H, W) through thermal_window",
    "thermal": (
        "leave out no-data; the window runs between the quantiles tail and 1 - tail, and is widened about its middle "
        "to min_span, within the type's range for uint8 and uint16; for other types float_window gives the no-data, "
        "and min_spans replaces min_span: the first [limit, span] whose limit is at least the window's magnitude"
    ),
    "resize": "crop border if the frame shows it, fit within imgsz, pad right and bottom with pad_value",
    "lost_sensor": "if modality_dropout is above 0, either input may be pad_value / 255 all over",
    "drift": "if realign is true, first shift the other camera's image onto that of follow; the graph does not",
    "output": "(B, N, 5 + classes) before NMS: cx, cy, w, h in input pixels, angle of w in radians clockwise, scores",
}


@dataclass(frozen=True)
class Metadata:
    card: ModelCard
    stride: int
    shape: tuple[int, int] | None  # height and width, unless they are free

    def as_text(self) -> dict[str, str]:
        inputs = {"stride": self.stride, "shape": self.shape, "pad_value": PAD_VALUE, "float_window": FLOAT_WINDOW}
        card = asdict(self.card)
        tiles = card.pop("tiles")
        if tiling := choose_tiling(self.card.tiles):  # spelt out for other readers
            tiles |= {"overlap": tiling.overlap, "tile_scales": tiling.scales}
        content = stamp(FORMAT_VERSION) | card | tiles | inputs | LAYOUT
        return {key: json.dumps(value) for key, value in content.items()}


def parse_metadata(text: Mapping[str, str], path: Path) -> Metadata:
    if text.get("format") != '"remotedet"':
        raise UserError(f"{path} was not written by `remotedet export`, or has lost its metadata.")
    try:
        require_readable(path, {key: json.loads(text[key]) for key in stamp(0) if key in text}, FORMAT_VERSION)
        keys = ("names", "modalities", "imgsz", "border", "gt", "stride", "shape")
        values = [json.loads(text[key]) for key in keys]
        tiles = stored_tiling({entry.name: json.loads(text.get(entry.name, "null")) for entry in fields(TileOptions)})
        optional = {key: json.loads(text[key]) for key in ("modality_dropout", "realign", "follow") if key in text}
    except (KeyError, json.JSONDecodeError) as error:
        raise UserError(f"{path} has damaged metadata: {error}") from error
    *card, stride, shape = (tuple(value) if isinstance(value, list) else value for value in values)
    return Metadata(ModelCard(*card, tiles, **optional), stride, shape)  # type: ignore[arg-type, call-arg]
