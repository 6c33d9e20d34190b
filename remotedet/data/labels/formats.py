"""The label formats that a data YAML can name."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from remotedet.data.labels.collector import Collector, Labels
from remotedet.data.labels.dota import read_dota
from remotedet.data.labels.hrsc import read_hrsc
from remotedet.data.labels.vedai import read_vedai
from remotedet.data.labels.voc import read_voc
from remotedet.data.labels.yolo import read_yolo


class Format(NamedTuple):
    suffix: str
    read: Callable[[Path, tuple[int, int], Collector], Labels]


FORMATS = {
    "yolo": Format(".txt", read_yolo),
    "dota": Format(".txt", read_dota),
    "voc": Format(".xml", read_voc),
    "hrsc": Format(".xml", read_hrsc),
    "vedai": Format(".txt", read_vedai),
}
