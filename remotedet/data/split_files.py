"""Which image and label files make up a split."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from remotedet.data.labels.collector import text_lines
from remotedet.data.labels.formats import FORMATS
from remotedet.data.listing import IMAGE_SUFFIXES, glob_root, is_glob, list_folder, list_images, name_some
from remotedet.data.pairing import exact_name, pair_files, scene_name
from remotedet.data.spec import DataSpec
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.modalities import MODALITIES

Pair = dict[str, Path]


def require_folders(spec: DataSpec, split: str, needed: Iterable[Path]) -> None:
    missing = [path for path in needed if not (glob_root(path) if is_glob(path) else path).exists()]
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
    layout = spec.split(split)
    files = {
        modality: [file for source in layout.images[modality] for file in _images(spec, split, source)]
        for modality in modalities
    }
    if layout.subset:
        files = _subset(files, layout.subset)
    pairs, orphans = pair_files(files)
    if orphans:
        raise UserError(
            f"{spec.file}: in the '{split}' split, no image of the other modality has the name of "
            f"{name_some(orphans)}. Add the partner, or choose the complete pairs with 'list'."
        )
    named: dict[str, Pair] = {}
    for pair in pairs:
        file = pair[modalities[0]]
        if file.stem in named:
            raise UserError(
                f"{named[file.stem][modalities[0]]} and {file} have the same name. "
                f"Labels and results go by name, so each image of the '{split}' split needs its own."
            )
        named[file.stem] = pair
    return dict(sorted(named.items()))


def _images(spec: DataSpec, split: str, source: Path) -> list[Path]:
    if source.suffix.lower() != ".txt" or not source.is_file():
        return list_images(source, recursive=spec.split(split).ultralytics_layout)
    files = []
    for line, text in text_lines(source):
        candidates = [base / text.replace("\\", "/") for base in (source.parent, spec.root, Path.cwd())]
        file = next((candidate for candidate in candidates if candidate.is_file()), None)
        if file is None:
            raise UserError(f"{source}, line {line}: the image {text} does not exist.")
        files.append(file)
    if not files:
        raise UserError(f"{source} lists no images.")
    return files


def _subset(files: dict[str, list[Path]], listing: Path) -> dict[str, list[Path]]:
    scenes = {file: scene_name(file.stem) for paths in files.values() for file in paths}
    present, wanted = set(scenes.values()), set()
    for line, text in text_lines(listing):
        entry = PureWindowsPath(text)  # takes both kinds of slash
        scene = scene_name(entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name)
        if scene not in present:
            raise UserError(f"{listing}, line {line}: no image of the split is named '{text}'.")
        wanted.add(scene)
    if not wanted:
        raise UserError(f"{listing} lists no images.")
    return {modality: [file for file in paths if scenes[file] in wanted] for modality, paths in files.items()}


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
    layout, suffix = spec.split(split), FORMATS[spec.format].suffix
    if layout.ultralytics_layout:
        expected = [_ultralytics_label(pair["rgb"], suffix) for pair in pairs]
        found = [file if file.is_file() else None for file in expected]
        folders, others, files = [expected[0].parent], [], []
    else:
        folders = list(layout.labels[label_set])
        others = [file for folder in folders for file in list_folder(folder)]
        # labelImg keeps its class names beside the labels.
        files = [file for file in others if file.suffix.lower() == suffix and file.name != "classes.txt"]
        found = _match_labels(files, pairs, label_set)

    first_image = next(iter(pairs[0].values()))
    if not any(found):
        holds = f" It holds {name_some([Path(file.name) for file in files or others])}." if others else ""
        raise UserError(
            f"{name_some(folders)}: no label file matches an image of the '{split}' split. "
            f"With 'format: {spec.format}', {first_image.name} needs {first_image.stem}{suffix}.{holds}"
        )
    if unlabelled := [next(iter(pair.values())) for pair, file in zip(pairs, found, strict=True) if file is None]:
        LOGGER.warning(f"No label file in {name_some(folders)}, so taken as background: {name_some(unlabelled)}.")
    unused = sorted(set(files).difference(found))
    if unused and not layout.subset:
        LOGGER.warning(f"Label files that no image of the '{split}' split uses: {name_some(unused)}.")
    return found


def _match_labels(files: list[Path], pairs: list[Pair], label_set: str) -> list[Path | None]:
    own_tags = (label_set,) if label_set in MODALITIES else MODALITIES
    by_name, by_scene = defaultdict(list), defaultdict(list)
    for file in dict.fromkeys(files):
        by_name[exact_name(file.stem)].append(file)
        by_scene[scene_name(file.stem, own_tags)].append(file)
    found = []
    for pair in pairs:
        names = {exact_name(image.stem) for modality, image in pair.items() if modality in own_tags}
        modality, image = next(iter(pair.items()))
        matches = [file for name in sorted(names) for file in by_name.get(name, [])]
        matches = matches or by_scene.get(scene_name(image.stem, (modality,)), [])
        if len(matches) > 1:
            raise UserError(
                f"{matches[0]} and {matches[1]} could both be the labels of {image}. "
                "For one set for each modality, write 'labels: {rgb: DIR, tir: DIR}'."
            )
        found.append(matches[0] if matches else None)
    return found


def _ultralytics_label(image: Path, suffix: str) -> Path:
    """The last folder called `images` becomes `labels`; with none, the label lies beside its image."""
    before, found, after = image.as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}" if found else after).with_suffix(suffix)
