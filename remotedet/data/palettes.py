"""The false-colour palettes that thermal cameras and plotting libraries use."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

_OPENCV = ("inferno", "magma", "plasma", "viridis", "parula", "deepgreen", "hot", "jet", "turbo")
# Each is level:RRGGBB at the turns of the palette, with straight lines between.
_TURNS = {
    "ironbow": "0:00000a 2:00002a 8:000052 18:0d0075 35:410094 59:84009d 77:af0198 94:c60e8a 112:da2b5e 124:e43f20 "
    "142:ee5d05 177:fb9c00 201:fec700 212:ffda0e 230:ffee5b 255:fffff6",
    "iron red": "0:000010 8:07012f 16:160249 32:3b036e 64:970497 72:b00798 88:cc1968 104:e32f43 120:ef4e0f "
    "152:fa8303 184:fcb90a 208:ffda1e 232:fffa46 255:ffffff",
    "rainbow": "0:01034a 8:000352 23:003185 51:005ecf 62:006fdf 72:0383cf 85:119784 95:48ad36 108:8ac40a 127:d4d703 "
    "145:f4ca0a 163:ffa316 175:ff6e24 191:fb213b 205:f71a51 216:f9576a 234:ffa392 246:ffd3b6 255:ffe9d0",
    "Matplotlib's rainbow": "0:8000ff 32:4062fa 64:00b5eb 96:40ecd4 128:80ffb4 160:c0eb8d 192:ffb360 224:ff5f30 "
    "255:ff0000",
    "jet": "0:000080 28:0000ff 32:0000ff 87:00dcfe 96:16ffe1 163:eeff09 168:feed00 227:ff1300 232:e80000 255:800000",
}
# In video levels, 16 to 235. Cameras show them so, or stretched to the full range.
_VIDEO_TURNS = {
    "lava": "0:101010 21:2c4a9c 44:0d699e 85:0e8983 107:783a79 128:a7294b 148:c22230 171:ee3f2c 191:ed5e0c "
    "234:ebca0c 255:ebebeb",
    "arctic": "0:0f1092 26:1012ef 39:0e4aee 73:36e3e8 84:42dcdc 101:57afaf 129:666666 184:ed650d 221:ebca0c 255:ebe6c2",
    "glowbow": "0:101010 64:c32331 127:ed5e0c 192:ebca0c 255:ebebeb",
    "rainbow HC": "0:101010 31:d90ed8 62:0f0f95 93:0cd6d6 125:0f540f 158:d5d706 190:790f0f 221:cb3737 255:e8e4e4",
}
_IRON_BLACK = "0:ffffff 127:000000 144:1f0076 176:ba078d 192:df373b 208:ee6d0c 240:ffe01e 255:ffffff"
_MEDICAL = "2424c6 4647ee 19acc1 0e9e0d 0f0f7b ed41c5 ee1c1c ec985d e67d0c ecc425"


@dataclass(frozen=True, eq=False)
class Palette:
    name: str
    colours: np.ndarray  # (256, 3) float32 BGR, from cold to hot
    flaw: str = ""  # why it cannot be turned back into intensity


@cache
def known_palettes() -> tuple[Palette, ...]:
    video = {name: _between(turns) for name, turns in _VIDEO_TURNS.items()}
    bands = np.array([_bgr(code) for code in _MEDICAL.split()], np.float32)
    return (
        *(Palette(name, _from_opencv(name)) for name in _OPENCV),
        *(Palette(name, _between(turns)) for name, turns in _TURNS.items()),
        *(Palette(name, colours) for name, colours in video.items()),
        *(Palette(name, ((colours - 16) * (255 / 219)).clip(0, 255)) for name, colours in video.items()),
        Palette("OpenCV's rainbow", _from_opencv("rainbow")),
        Palette("HSV rainbow", _from_opencv("hsv"), "is drawn with red as either the hottest or the coldest"),
        Palette("iron black", _between(_IRON_BLACK), "is white at both its cold and its hot end"),
        Palette("medical", bands[np.arange(256) * len(bands) // 256], f"keeps only {len(bands)} levels"),
    )


def _from_opencv(name: str) -> np.ndarray:
    ramp = np.arange(256, dtype=np.uint8)[None]
    return cv2.applyColorMap(ramp, getattr(cv2, f"COLORMAP_{name.upper()}"))[0].astype(np.float32)


def _between(turns: str) -> np.ndarray:
    levels, colours = zip(*((int(turn[:-7]), _bgr(turn[-6:])) for turn in turns.split()), strict=True)
    channels = [np.interp(range(256), levels, channel) for channel in np.transpose(colours)]
    return np.column_stack(channels).astype(np.float32)


def _bgr(code: str) -> list[int]:
    return list(bytes.fromhex(code))[::-1]
