"""The data YAML: classes, label format, and where each split's files are."""

import difflib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from remotedet.data.labels.collector import class_key
from remotedet.data.labels.formats import FORMATS
from remotedet.data.recipe import recipe_entry
from remotedet.data.registration.rig import RESIZE, Rig, load_rig
from remotedet.errors import UserError, did_you_mean
from remotedet.log import LOGGER
from remotedet.modalities import MODALITIES
from remotedet.yaml_file import Text, find_yaml, read_yaml, shipped_folder

SHIPPED = "remotedet.data_yaml"
SINGLE_LABEL_SET = "shared"

_SETTINGS = ("path", "format", "names", "nc", "aliases", "ignore", "border", "homepage", "channels", "recipe")
_USUAL_SPLITS = ("train", "val", "test")
_SPLIT_KEYS = (*MODALITIES, "labels", "list")
_OTHER_TOOLS_KEYS = ("download", "roboflow", "minival")
_NOTHING = (None, "", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class SplitSpec:
    images: dict[str, tuple[Path, ...]]  # by modality
    labels: dict[str, tuple[Path, ...]]  # by modality, or under SINGLE_LABEL_SET
    subset: Path | None = None
    ultralytics_layout: bool = False  # each label's path follows from its image's


@dataclass(frozen=True)
class DataSpec:
    file: Path
    root: Path
    format: str
    names: tuple[str, ...]
    aliases: dict[str, str]
    ignore: tuple[str, ...]
    border: int
    splits: dict[str, SplitSpec]
    homepage: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)  # train options that suit this data
    align: str | Rig | None = None

    @property
    def rig(self) -> Rig | None:
        return load_rig(self.align)

    def with_align(self, align: str | Rig | None) -> "DataSpec":
        """`align=`, if given, takes the place of the YAML's."""
        return replace(self, align=align or self.align)

    def split(self, name: str) -> SplitSpec:
        if name not in self.splits:
            raise UserError(f"{self.file} has no split '{name}'. It has: {', '.join(self.splits)}.")
        return self.splits[name]

    def modalities(self, split: str) -> tuple[str, ...]:
        return tuple(self.split(split).images)


class _Mistake(Exception):
    """Carries the key or value at fault, for its line."""

    def __init__(self, culprit: Any, cause: str) -> None:
        super().__init__(cause)
        self.culprit = culprit


def load_data_spec(data: str | Path, path: str | Path | None = None) -> DataSpec:
    """Reads only the YAML: a missing folder matters once its split is loaded."""
    file = find_yaml(data, SHIPPED).absolute()
    try:
        return _parse(file, _Section(read_yaml(file, as_text=True)), path)
    except _Mistake as mistake:
        where = f"{file}, line {mistake.culprit.line}" if isinstance(mistake.culprit, Text) else file
        raise UserError(f"{where}: {mistake}") from None


class _Section:
    """A YAML mapping whose values are checked as they are taken. An empty value counts as absent."""

    def __init__(self, mapping: dict[Text, Any]) -> None:
        self.values: dict[str, Any] = {key: value for key, value in mapping.items() if value not in _NOTHING}

    def mistake(self, key: str, cause: str) -> _Mistake:
        return _Mistake(next((typed for typed in self.values if typed == key), None), cause)

    def allow_only(self, known: tuple[str, ...]) -> None:
        for key in self.values:
            if key not in known:
                raise _Mistake(key, f"unknown key '{key}', not one of {', '.join(known)}. {did_you_mean(key, known)}")

    def text(self, key: str, default: str = "") -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str):
            raise self.mistake(key, f"'{key}' takes one value.")
        return str(value)

    def count(self, key: str, default: int) -> int:
        value = self.text(key, str(default))
        if not value.isdecimal():
            raise self.mistake(key, f"'{key}' must be a whole number of 0 or more, not '{value}'.")
        return int(value)

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise self.mistake(key, f"'{key}' takes a value or a list of values, none of them empty.")
        return tuple(item.strip() for item in items)

    def table(self, key: str) -> dict[str, str]:
        value = self.values.get(key, {})
        if not isinstance(value, dict) or not all(isinstance(item, str) and item.strip() for item in value.values()):
            raise self.mistake(key, f"'{key}' takes entries of the form 'key: name', with a space after the colon.")
        return {name.strip(): item.strip() for name, item in value.items()}

    def paths(self, key: str, root: Path) -> tuple[Path, ...]:
        """Of `A | B`, the first that exists."""
        choices = [[_join(root, each.strip()) for each in text.split(" | ")] for text in self.texts(key)]
        return tuple(next(filter(Path.exists, paths), paths[0]) for paths in choices)


def _parse(file: Path, top: _Section, path: str | Path | None) -> DataSpec:
    split_names = _split_names(file, top)
    label_format = top.text("format", "yolo").lower()
    if label_format not in FORMATS:
        raise top.mistake("format", f"format '{label_format}' is not one of {', '.join(FORMATS)}.")
    if top.count("channels", 3) not in (1, 3):
        raise top.mistake("channels", "many-band images are not supported. Give rgb: and tir: folders for each split.")
    names = _names(top)
    aliases, ignore = _aliases_and_ignore(top, names, by_id=label_format == "yolo")
    root = _root(file, top.text("path", ".")) if path is None else _join(Path.cwd(), str(path))
    splits = {name: _split(top, name, root) for name in split_names}
    if not splits:
        raise _Mistake(None, "no split is given. Add one such as 'train: {rgb: DIR, tir: DIR, labels: DIR}'.")
    border, homepage, align = top.count("border", 0), top.text("homepage"), _align(top, (root, file.parent))
    return DataSpec(file, root, label_format, names, aliases, ignore, border, splits, homepage, _recipe(top), align)


def _align(top: _Section, folders: tuple[Path, ...]) -> str | None:
    if not (text := top.text("align")):
        return None
    if text.lower() == RESIZE:
        return RESIZE
    paths = [_join(folder, text) for folder in folders]
    return str(next(filter(Path.exists, paths), paths[0]))


def _recipe(top: _Section) -> dict[str, Any]:
    entries = top.values.get("recipe", {})
    if not isinstance(entries, dict):
        raise top.mistake("recipe", "'recipe' takes train options, as in 'recipe: {tile: 1024}'.")
    recipe: dict[str, Any] = {}
    for name, value in _Section(entries).values.items():
        try:
            recipe |= recipe_entry(name, value)
        except UserError as error:
            raise _Mistake(name, f"in 'recipe': {error}") from None
    return recipe


def _split_names(file: Path, top: _Section) -> list[str]:
    absent = [key for key in (*_SETTINGS, *_USUAL_SPLITS) if key not in top.values]
    names = []
    for key, value in top.values.items():
        if key in (*_SETTINGS, "align", *_OTHER_TOOLS_KEYS):
            continue
        if key in _USUAL_SPLITS:
            names.append(str(key))
        elif key in _SPLIT_KEYS:
            raise _Mistake(key, f"'{key}' belongs inside a split: indent it under train, val or test.")
        elif near := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.66):
            raise _Mistake(key, f"unknown key '{key}'. {did_you_mean(key, near)}")
        elif isinstance(value, dict) and any(modality in value for modality in MODALITIES):
            names.append(str(key))
        elif difflib.get_close_matches(key.lower(), ["align", "rig"], cutoff=0.7):  # a split may be called "aligned"
            raise _Mistake(key, f"unknown key '{key}'. Did you mean 'align'?")
        else:
            LOGGER.warning(f"{file}: the key '{key}' is not used.")
    return names


def _names(top: _Section) -> tuple[str, ...]:
    value = top.values.get("names")
    if isinstance(value, dict):
        table = top.table("names")
        ids = [str(number) for number in range(len(table))]
        if set(table) != set(ids):
            raise top.mistake("names", f"the ids in 'names' must run from 0 to {len(table) - 1} with no gap.")
        names = tuple(table[number] for number in ids)
    elif isinstance(value, list):
        names = top.texts("names")
    else:
        names = ()
    if not names:
        raise top.mistake("names", "'names' must list the classes, as in 'names: [car, truck]'.")
    seen = set()
    for name in names:
        if class_key(name) in seen:
            raise top.mistake("names", f"the class '{name}' is in 'names' twice (letter case does not count).")
        seen.add(class_key(name))
    if top.count("nc", len(names)) != len(names):
        raise top.mistake("nc", f"nc is {top.text('nc')}, but 'names' has {len(names)} classes.")
    return names


def _aliases_and_ignore(top: _Section, names: tuple[str, ...], by_id: bool) -> tuple[dict[str, str], tuple[str, ...]]:
    aliases, ignore = top.table("aliases"), top.texts("ignore")
    known = {class_key(name) for name in names}
    for alias, name in aliases.items():
        if class_key(name) not in known:
            raise top.mistake("aliases", f"'{alias}' stands for '{name}', not in 'names'. {did_you_mean(name, names)}")
    taken = {str(number) for number in range(len(names))} if by_id else known
    for key, words in (("aliases", aliases), ("ignore", ignore)):
        for word in words:
            if by_id and not word.isdecimal():
                raise top.mistake(key, f"YOLO labels hold class ids, so '{key}' takes ids and not '{word}'.")
            if class_key(word) in taken:
                raise top.mistake(key, f"'{word}' is in '{key}' but already has a meaning in 'names' or 'aliases'.")
        taken |= {class_key(word) for word in words}
    return aliases, ignore


def _root(file: Path, path: str) -> Path:
    datasets = _join(Path.cwd(), os.environ.get("REMOTEDET_DATASETS") or "datasets")
    if file.parent == shipped_folder(SHIPPED):
        return _join(datasets, path)
    # Ultralytics' files name a folder under its data sets, under the working directory, or the one they lie in.
    candidates = [_join(base, path) for base in (file.parent, datasets, Path.cwd())]
    if file.parent.name == path:
        candidates.insert(1, file.parent)
    return next((folder for folder in candidates if folder.is_dir()), candidates[0])


def _split(top: _Section, name: str, root: Path) -> SplitSpec:
    if not isinstance(top.values[name], dict):
        # Roboflow writes ../train/images for a folder that lies beside the YAML.
        texts = [text if _join(root, text).exists() else text.removeprefix("../") for text in top.texts(name)]
        return SplitSpec({"rgb": tuple(_join(root, text) for text in texts)}, {}, ultralytics_layout=True)
    split = _Section(top.values[name])
    split.allow_only(_SPLIT_KEYS)
    images = _paths_by_modality(split, root)
    if not images:
        raise top.mistake(name, f"'{name}' needs an rgb or a tir folder.")
    if isinstance(split.values.get("labels"), dict):
        by_modality = _Section(split.values["labels"])
        by_modality.allow_only(MODALITIES)
        labels = _paths_by_modality(by_modality, root)
    else:
        labels = {SINGLE_LABEL_SET: folders} if (folders := split.paths("labels", root)) else {}
    return SplitSpec(images, labels, _join(root, split.text("list")) if "list" in split.values else None)


def _paths_by_modality(section: _Section, root: Path) -> dict[str, tuple[Path, ...]]:
    return {modality: paths for modality in MODALITIES if (paths := section.paths(modality, root))}


def _join(base: Path, text: str) -> Path:
    path = base / Path(text.replace("\\", "/")).expanduser()
    # Only `..` calls for resolving, which would otherwise trade the user's names for those of link targets.
    return path.resolve() if ".." in path.parts else path
