"""Which RGB image goes with which thermal one."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from remotedet.data.listing import list_images, name_some
from remotedet.errors import UserError
from remotedet.modalities import MODALITIES

Source = Path | np.ndarray


def _tag_pattern(words: str, letters: str) -> re.Pattern[str]:
    return re.compile(rf"^(?:{words})(?![a-z])[-_. ]*|[-_. ]*(?<![a-z])(?:{words})$|[-_][{letters}]$")


# A word at either end of a name that says which camera took it. The single letters are DJI's.
_TAGS = {
    "rgb": _tag_pattern("rgb|co|color|colour|vi|vis|visible|eo", "vwz"),
    "tir": _tag_pattern("tir|ir|nir|lwir|infrared|thermal", "t"),
}
# DJI_<time>_<sequence number>_<camera>, then a waypoint's name if any. Each camera stamps its own time.
_DJI_SHOT = re.compile(r"(?<=dji_)\d{14}(?=_\d{4})")
_DJI_CAMERA = re.compile(r"(?<=dji_\d{14}_\d{4})_([vwzt])(?![a-z0-9])")
_DJI_LAG = timedelta(seconds=10)  # sequence numbers restart with each flight, but never this soon


def exact_name(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)  # macOS stores accents apart from their letters


def scene_name(stem: str, modalities: tuple[str, ...] = MODALITIES) -> str:
    """The name without letter case and without its tag for one of these modalities."""
    name = exact_name(stem).casefold()
    for modality in modalities:
        if tag := _tag(name, modality):
            return name[: tag.start()] + name[tag.end() :]
    return name


def _tag(name: str, modality: str) -> re.Match[str] | None:
    if camera := _DJI_CAMERA.search(name):
        return camera if (camera[1] == "t") == (modality == "tir") else None
    return _TAGS[modality].search(name)


def same_shots(scenes: Iterable[str]) -> dict[str, str]:
    """For each scene name, one that it shares with the DJI names that differ from it only by a few seconds."""
    shots, latest = {}, dict[str, tuple[datetime, str]]()
    for scene in sorted(set(scenes)):
        shots[scene] = scene
        if time := _dji_time(scene):
            rest = _DJI_SHOT.sub("", scene, count=1)
            if rest not in latest or time - latest[rest][0] > _DJI_LAG:
                latest[rest] = time, scene
            shots[scene] = latest[rest][1]
    return shots


def _dji_time(scene: str) -> datetime | None:
    stamp = _DJI_SHOT.search(scene)
    try:
        return datetime.strptime(stamp[0], "%Y%m%d%H%M%S") if stamp else None
    except ValueError:
        return None


def _scenes(files: Mapping[str, list[Path]]) -> dict[str, dict[Path, str]]:
    names = {key: {path: scene_name(path.stem, (key,)) for path in paths} for key, paths in files.items()}
    shots = same_shots(name for named in names.values() for name in named.values())
    return {modality: {path: shots[name] for path, name in named.items()} for modality, named in names.items()}


def pair_sources(sources: dict[str, Any]) -> tuple[list[dict[str, Source]], list[Path]]:
    """The pairs, and the files with no partner. Each value is a file, folder, glob, array or list of those."""
    given = {modality: _as_list(modality, sources[modality]) for modality in MODALITIES if modality in sources}
    if not given:
        raise UserError("No images were given: pass rgb=, tir= or both.")
    items: dict[str, list[Any]] = {
        modality: [item for value in values for item in (list_images(value) if isinstance(value, Path) else [value])]
        for modality, values in given.items()
    }
    if all(len(values) == 1 and _is_one_image(values[0]) for values in given.values()):
        return [{modality: values[0] for modality, values in items.items()}], []
    are_files = [isinstance(item, Path) for values in items.values() for item in values]
    if all(are_files):
        pairs, orphans = pair_files(items)
        return [dict(pair) for pair in pairs], orphans
    if len(items) > 1 and any(are_files):
        raise UserError("Files pair by name and arrays by position, so rgb= and tir= must be all files or all arrays.")
    if len({len(values) for values in items.values()}) > 1:
        raise UserError(f"Arrays pair by position, but rgb= has {len(items['rgb'])} and tir= has {len(items['tir'])}.")
    return [dict(zip(items, pair, strict=True)) for pair in zip(*items.values(), strict=True)], []


def image_name(pair: Mapping[str, Source], index: int) -> str:
    """What results call a pair: its first file's path or, for arrays, its place among them."""
    return next((str(source) for source in pair.values() if isinstance(source, Path)), f"image{index}")


def _as_list(modality: str, source: Any) -> list[Source]:
    values = list(source) if isinstance(source, list | tuple) else [source]
    if not values or any(isinstance(value, str) and not value for value in values):
        raise UserError(f"{modality}= is empty.")
    for value in values:
        if not isinstance(value, str | os.PathLike | np.ndarray):
            raise UserError(f"{modality}= takes files, folders, globs or NumPy arrays, not {type(value).__name__}.")
    return [value if isinstance(value, np.ndarray) else Path(value).expanduser() for value in values]


def _is_one_image(source: Source) -> bool:
    return isinstance(source, np.ndarray) or source.is_file()


def pair_files(files: dict[str, list[Path]]) -> tuple[list[dict[str, Path]], list[Path]]:
    """Pairs equal names first, then names that differ only in letter case, modality tags and DJI's lag."""
    files = {modality: list(dict.fromkeys(paths)) for modality, paths in files.items()}
    if len(files) == 1:
        ((modality, paths),) = files.items()
        return _one_modality(paths, modality)

    rgb, tir = _divide_common_files(files["rgb"], files["tir"])
    partners = _match(
        {"rgb": {path: exact_name(path.stem) for path in rgb}, "tir": {path: exact_name(path.stem) for path in tir}}
    )
    taken = set(partners.values())
    left = {"rgb": [path for path in rgb if path not in partners], "tir": [path for path in tir if path not in taken]}
    partners |= _match(_scenes(left))
    if not partners:
        raise UserError(
            f"No RGB image has a thermal image of the same name. RGB: {name_some(rgb) or 'none'}. "
            f"Thermal: {name_some(tir) or 'none'}. Names may differ only in their extension and a tag such as _rgb "
            "and _ir; in a folder that holds both kinds, such a tag is needed."
        )
    taken = set(partners.values())
    orphans = [path for path in rgb if path not in partners] + [path for path in tir if path not in taken]
    return [{"rgb": path, "tir": partners[path]} for path in rgb if path in partners], orphans


def _match(keys: dict[str, dict[Path, str]]) -> dict[Path, Path]:
    groups: dict[str, dict[str, list[Path]]] = defaultdict(lambda: {"rgb": [], "tir": []})
    for modality, keyed in keys.items():
        for path, key in keyed.items():
            groups[key][modality].append(path)
    matched = [group for group in groups.values() if group["rgb"] and group["tir"]]
    for group in matched:
        for rivals, other in ((group["rgb"], group["tir"]), (group["tir"], group["rgb"])):
            if len(rivals) > 1:
                advice = _how_to_choose(rivals[:2], list(keys["rgb"]))
                raise UserError(f"{rivals[0]} and {rivals[1]} could both be the partner of {other[0]}. {advice}")
    return {group["rgb"][0]: group["tir"][0] for group in matched}


def _how_to_choose(rivals: list[Path], rgb: list[Path]) -> str:
    letters = [tag[0].upper() if (tag := _tag(path.stem.casefold(), "rgb")) else "" for path in rivals]
    if len(set(letters) & {"_V", "_W", "_Z"}) < 2:
        return "Choose with a glob, or give each scene a name of its own."
    folders = {path.parent for path in rgb}
    folder = rivals[0].parent if len(folders) == 1 else Path(os.path.commonpath(map(Path.absolute, folders)), "**")
    has_waypoints = any(_DJI_CAMERA.search(path.stem.casefold()[:-1]) for path in rgb)
    pattern = "*_[0-9][0-9][0-9][0-9]{}*{}" if has_waypoints else "*{}{}"
    globs = [folder / pattern.format(letter, path.suffix) for letter, path in zip(letters, rivals, strict=True)]
    return f'Choose one camera: rgb="{globs[0]}" or rgb="{globs[1]}". A data YAML takes the same globs.'


def _has_tag(path: Path, modality: str) -> bool:
    return _tag(path.stem.casefold(), modality) is not None


def _divide_common_files(rgb: list[Path], tir: list[Path]) -> tuple[list[Path], list[Path]]:
    """One folder may be given for both modalities: its files go by their tags, and none pairs with itself."""
    folders = {folder: folder.resolve() for folder in {path.parent for path in (*rgb, *tir)}}
    place = {path: (folders[path.parent], path.name) for path in (*rgb, *tir)}
    common = {place[path] for path in rgb} & {place[path] for path in tir}
    files = [path for path in rgb if place[path] in common]
    thermal = [path for path in files if _has_tag(path, "tir")]
    if not thermal and any(_has_tag(path, "rgb") for path in files):
        thermal = [path for path in files if not _has_tag(path, "rgb")]
    thermal_places = {place[path] for path in thermal}
    rgb_places = common - thermal_places
    # Where a glob picks one RGB camera out of the folder, the other one's files are not thermal either.
    mixed = {folder for folder, _ in rgb_places}
    rgb_places |= {
        place[path] for path in tir if place[path][0] in mixed and _has_tag(path, "rgb") and not _has_tag(path, "tir")
    }
    return (
        [path for path in rgb if place[path] not in thermal_places],
        [path for path in tir if place[path] not in rgb_places],
    )


def _one_modality(paths: list[Path], modality: str) -> tuple[list[dict[str, Path]], list[Path]]:
    """A one-modality model may be pointed at a folder that holds both kinds."""
    (other,) = set(MODALITIES) - {modality}
    own = [path for path in paths if not _has_tag(path, other)]
    foreign = [path for path in paths if _has_tag(path, other)]
    scenes = _scenes({modality: own, other: foreign})
    seen = set(scenes[modality].values())
    orphans = [path for path in foreign if scenes[other][path] not in seen]
    if len(orphans) == len(foreign):  # no scene is there twice, so what looks like a tag is part of the name
        own, orphans = paths, []
    return [{modality: path} for path in own], orphans
