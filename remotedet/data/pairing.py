"""Which RGB image goes with which thermal one."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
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


def exact_name(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)  # macOS stores accents apart from their letters


def scene_name(stem: str, modalities: tuple[str, ...] = MODALITIES) -> str:
    """The name without letter case and without its tag for one of these modalities."""
    name = exact_name(stem).casefold()
    for modality in modalities:
        bare, found = _TAGS[modality].subn("", name, count=1)
        if found:
            return bare
    return name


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
    """Pairs equal names first, then names that differ only in letter case and modality tags."""
    files = {modality: list(dict.fromkeys(paths)) for modality, paths in files.items()}
    if len(files) == 1:
        ((modality, paths),) = files.items()
        return _one_modality(paths, modality)

    rgb, tir = _divide_common_files(files["rgb"], files["tir"])
    partners = _match(rgb, tir, lambda path, _: exact_name(path.stem))
    taken = set(partners.values())
    partners |= _match(
        [path for path in rgb if path not in partners],
        [path for path in tir if path not in taken],
        lambda path, modality: scene_name(path.stem, (modality,)),
    )
    if not partners:
        raise UserError(
            f"No RGB image has a thermal image of the same name. RGB: {name_some(rgb) or 'none'}. "
            f"Thermal: {name_some(tir) or 'none'}. Names may differ only in their extension and a tag such as _rgb "
            "and _ir; in a folder that holds both kinds, such a tag is needed."
        )
    taken = set(partners.values())
    orphans = [path for path in rgb if path not in partners] + [path for path in tir if path not in taken]
    return [{"rgb": path, "tir": partners[path]} for path in rgb if path in partners], orphans


def _match(rgb: list[Path], tir: list[Path], key: Callable[[Path, str], str]) -> dict[Path, Path]:
    groups: dict[str, dict[str, list[Path]]] = defaultdict(lambda: {"rgb": [], "tir": []})
    for modality, paths in (("rgb", rgb), ("tir", tir)):
        for path in paths:
            groups[key(path, modality)][modality].append(path)
    matched = [group for group in groups.values() if group["rgb"] and group["tir"]]
    for group in matched:
        for rivals, other in ((group["rgb"], group["tir"]), (group["tir"], group["rgb"])):
            if len(rivals) > 1:
                raise UserError(
                    f"{rivals[0]} and {rivals[1]} could both be the partner of {other[0]}. "
                    "Choose with a glob, or give each scene a name of its own."
                )
    return {group["rgb"][0]: group["tir"][0] for group in matched}


def _has_tag(path: Path, modality: str) -> bool:
    return _TAGS[modality].search(path.stem.casefold()) is not None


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
    return (
        [path for path in rgb if place[path] not in thermal_places],
        [path for path in tir if place[path] not in rgb_places],
    )


def _one_modality(paths: list[Path], modality: str) -> tuple[list[dict[str, Path]], list[Path]]:
    """A one-modality model may be pointed at a folder that holds both kinds."""
    (other,) = set(MODALITIES) - {modality}
    own = [path for path in paths if not _has_tag(path, other)]
    foreign = [path for path in paths if _has_tag(path, other)]
    scenes = {scene_name(path.stem, (modality,)) for path in own}
    orphans = [path for path in foreign if scene_name(path.stem, (other,)) not in scenes]
    if len(orphans) == len(foreign):  # no scene is there twice, so what looks like a tag is part of the name
        own, orphans = paths, []
    return [{modality: path} for path in own], orphans
