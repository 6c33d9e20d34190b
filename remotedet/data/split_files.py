"""Which image and label files make up a split."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from remotedet.data.faults import OnFault, refuse
from remotedet.data.labels.collector import text_lines
from remotedet.data.labels.formats import FORMATS
from remotedet.data.listing import IMAGE_SUFFIXES, glob_root, is_glob, list_folder, list_images, name_some
from remotedet.data.pairing import exact_name, pair_files, same_shots, scene_name
from remotedet.data.spec import DataSpec
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.modalities import MODALITIES

Pair = dict[str, Path]


class LabelFiles(NamedTuple):
    found: list[Path | None]  # for each pair
    unused: list[Path]  # empty where the split picks some of a folder's images
    folders: list[Path]


def is_there(source: Path) -> bool:
    return (glob_root(source) if is_glob(source) else source).exists()


def require_folders(spec: DataSpec, split: str, needed: Iterable[Path]) -> None:
    missing = [path for path in needed if not is_there(path)]
    if not missing:
        return
    layout = spec.split(split)
    rows = [(path, f"{modality} images") for modality, paths in layout.images.items() for path in paths]
    rows += [(path, f"{name} labels") for name, paths in layout.labels.items() for path in paths]
    lines = [f"{spec.file}: the '{split}' split needs {missing[0]}, which does not exist."]
    if spec.homepage:
        lines.append(f"Get the data set from {spec.homepage} and unpack it.")
    lines.append(f"Expected under {spec.root}:")
    for path, content in rows:
        lines.append(f"  {path.relative_to(spec.root) if path.is_relative_to(spec.root) else path}  ({content})")
    lines.append(
        "If it is elsewhere, pass path=DIR, or set REMOTEDET_DATASETS to the folder that holds your data sets."
    )
    raise UserError("\n".join(lines))


def find_pairs(spec: DataSpec, split: str, modalities: tuple[str, ...]) -> dict[str, Pair]:
    """By name, in order."""
    pairs, orphans = match_images(spec, split, modalities)
    if orphans:
        raise UserError(
            f"{spec.file}: in the '{split}' split, no image of the other modality has the name of "
            f"{name_some([file for orphan in orphans for file in orphan.values()])}. "
            "Add the partner, or choose the complete pairs with 'list'."
        )
    return pairs


def match_images(
    spec: DataSpec, split: str, modalities: tuple[str, ...], on_fault: OnFault = refuse
) -> tuple[dict[str, Pair], list[Pair]]:
    """The pairs by name, and each image with no partner under its modality."""
    layout = spec.split(split)
    files = {
        modality: [file for source in layout.images[modality] for file in _images(spec, split, source, on_fault)]
        for modality in modalities
    }
    if layout.subset:
        files = _subset(files, layout.subset, on_fault)
    pairs, orphans = pair_files(files)
    named: dict[str, Pair] = {}
    for pair in pairs:
        file = pair[modalities[0]]
        if named.setdefault(file.stem, pair) is not pair:
            on_fault(
                f"{named[file.stem][modalities[0]]} and {file} have the same name. "
                f"Labels and results go by name, so each image of the '{split}' split needs its own."
            )
    return dict(sorted(named.items())), _by_modality(orphans, files)


def _by_modality(orphans: list[Path], files: dict[str, list[Path]]) -> list[Pair]:
    """In a folder that holds both kinds, the name's tag decides."""
    listed = {modality: set(paths) for modality, paths in files.items()} if orphans else {}
    sorted_out = []
    for file in orphans:
        holders = [modality for modality in listed if file in listed[modality]]
        sorted_out.append({min(holders, key=lambda modality: len(scene_name(file.stem, (modality,)))): file})
    return sorted_out


def _images(spec: DataSpec, split: str, source: Path, on_fault: OnFault = refuse) -> list[Path]:
    if source.suffix.lower() != ".txt" or not source.is_file():
        return list_images(source, recursive=spec.split(split).ultralytics_layout)
    files = []
    for line, text in text_lines(source):
        candidates = [base / text.replace("\\", "/") for base in (source.parent, spec.root, Path.cwd())]
        file = next((candidate for candidate in candidates if candidate.is_file()), None)
        if file is None:
            on_fault(f"{source}, line {line}: the image {text} does not exist.")
        else:
            files.append(file)
    if not files:
        raise UserError(f"{source} lists no images.")
    return files


def _subset(files: dict[str, list[Path]], listing: Path, on_fault: OnFault) -> dict[str, list[Path]]:
    scenes = {file: scene_name(file.stem) for paths in files.values() for file in paths}
    entries = {}
    for line, text in text_lines(listing):
        entry = PureWindowsPath(text)  # takes both kinds of slash
        entries[line, text] = scene_name(entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name)
    shots = same_shots([*scenes.values(), *entries.values()])
    present, wanted = {shots[scene] for scene in scenes.values()}, set()
    for (line, text), scene in entries.items():
        if shots[scene] in present:
            wanted.add(shots[scene])
        else:
            on_fault(f"{listing}, line {line}: no image of the split is named '{text}'.")
    if not wanted:
        raise UserError(f"{listing} lists no images.")
    return {modality: [file for file in paths if shots[scenes[file]] in wanted] for modality, paths in files.items()}


def has_labels(spec: DataSpec, split: str) -> bool:
    """An Ultralytics YAML does not say, so its test split is looked at."""
    layout = spec.split(split)
    if not layout.ultralytics_layout or split != "test":
        return layout.ultralytics_layout or bool(layout.labels)
    require_folders(spec, split, layout.images["rgb"])
    images = (image for source in layout.images["rgb"] for image in _images(spec, split, source))
    return any(_ultralytics_label(image, FORMATS[spec.format].suffix).is_file() for image in images)


def find_labels(spec: DataSpec, split: str, label_set: str, pairs: list[Pair]) -> list[Path | None]:
    """Each pair's label file, or None where it has none."""
    found, unused, folders = match_labels(spec, split, label_set, pairs)
    if unlabelled := [next(iter(pair.values())) for pair, file in zip(pairs, found, strict=True) if file is None]:
        LOGGER.warning(f"No label file in {name_some(folders)}, so taken as background: {name_some(unlabelled)}.")
    if unused:
        LOGGER.warning(f"Label files that no image of the '{split}' split uses: {name_some(unused)}.")
    return found


def match_labels(
    spec: DataSpec, split: str, label_set: str, pairs: list[Pair], on_fault: OnFault = refuse
) -> LabelFiles:
    layout, suffix = spec.split(split), FORMATS[spec.format].suffix
    if layout.ultralytics_layout:
        expected = [_ultralytics_label(pair["rgb"], suffix) for pair in pairs]
        folders = list(dict.fromkeys(file.parent for file in expected))
        others = [file for folder in folders if folder.is_dir() for file in list_folder(folder)]
    else:
        folders = list(layout.labels[label_set])
        others = [file for folder in folders for file in list_folder(folder)]
    # labelImg keeps its class names beside the labels.
    files = [file for file in others if file.suffix.lower() == suffix and file.name != "classes.txt"]
    if layout.ultralytics_layout:
        listed = {exact_name(str(file.with_suffix(suffix))): file for file in files}
        found = [file if file.is_file() else listed.get(exact_name(str(file))) for file in expected]
    else:
        found = _match_by_name(files, pairs, label_set, on_fault)

    first_image = next(iter(pairs[0].values()))
    if not any(found):
        holds = f" It holds {name_some([Path(file.name) for file in files or others])}." if others else ""
        raise UserError(
            f"{name_some(folders)}: no label file matches an image of the '{split}' split. "
            f"With 'format: {spec.format}', {first_image.name} needs {first_image.stem}{suffix}.{holds}"
        )
    picks_some = layout.subset or (layout.ultralytics_layout and not all(map(Path.is_dir, layout.images["rgb"])))
    return LabelFiles(found, [] if picks_some else sorted(set(files).difference(found)), folders)


def _match_by_name(files: list[Path], pairs: list[Pair], label_set: str, on_fault: OnFault) -> list[Path | None]:
    own_tags = (label_set,) if label_set in MODALITIES else MODALITIES
    by_name, by_scene = defaultdict(list), defaultdict(list)
    scenes = {file: scene_name(file.stem, own_tags) for file in files}
    pair_scenes = [next(scene_name(image.stem, (modality,)) for modality, image in pair.items()) for pair in pairs]
    shots = same_shots([*scenes.values(), *pair_scenes])
    for file, scene in scenes.items():
        by_name[exact_name(file.stem)].append(file)
        by_scene[shots[scene]].append(file)
    found = []
    for pair, scene in zip(pairs, pair_scenes, strict=True):
        names = {exact_name(image.stem) for modality, image in pair.items() if modality in own_tags}
        image = next(iter(pair.values()))
        matches = [file for name in sorted(names) for file in by_name.get(name, [])]
        matches = matches or by_scene.get(shots[scene], [])
        if len(matches) > 1:
            on_fault(
                f"{matches[0]} and {matches[1]} could both be the labels of {image}. "
                "For one set for each modality, write 'labels: {rgb: DIR, tir: DIR}'."
            )
        found.append(matches[0] if matches else None)
    return found


def _ultralytics_label(image: Path, suffix: str) -> Path:
    """The last folder called `images` becomes `labels`; with none, the label lies beside its image."""
    before, found, after = image.as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}" if found else after).with_suffix(suffix)
