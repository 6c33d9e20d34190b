"""The lists of a run's images that its data YAML reads, and a name of its own for each image."""

import itertools
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remotedet.data.pairing import exact_name, pair_files, pair_sources
from remotedet.errors import UserError


class ImageLists:
    """Labels and partners go by name. Files whose own names would not do are listed through links with other names."""

    def __init__(self, folder: Path, sources: Mapping[str, Any]) -> None:
        self.folder = folder
        self.files = {modality: folder / f"{modality}.txt" for modality in sources}
        self.pairs: dict[str, dict[str, Path]] = {}
        for pair in pair_sources(dict(sources))[0]:
            files = {modality: source for modality, source in pair.items() if isinstance(source, Path)}
            if len(files) == len(pair):
                self.pairs[str(next(iter(files.values())))] = files
        self.names = _own_names({image: Path(image).stem for image in self.pairs})

    def name(self, image: str) -> str:
        return self.names.get(image, Path(image).stem)

    def add(self, image: str) -> bool:
        """False for arrays, which have no file to list."""
        if image not in self.pairs:
            return False
        pair, name = self.pairs[image], self.names[image]
        # Only two single files are paired whatever their names.
        if name != Path(image).stem or (len(self.pairs) == 1 and not _pairs_by_name(pair)):
            pair = {modality: self._link(file, Path("images", modality, name)) for modality, file in pair.items()}
        else:
            pair = {modality: file.absolute() for modality, file in pair.items()}
        self._list(pair)
        return True

    def _list(self, pair: Mapping[str, Path]) -> None:
        for modality, file in pair.items():
            with self.files[modality].open("a", encoding="utf-8", errors="surrogateescape") as listing:
                listing.write(f"{file.as_posix()}\n")

    def _link(self, file: Path, stem: Path) -> Path:
        relative = Path(f"{stem}{file.suffix}")
        link = self.folder / relative
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            link.symlink_to(file.absolute())
        except OSError:  # Windows without the privilege, or a FAT drive
            shutil.copyfile(file, link)
        return relative


def _own_names(stems: dict[str, str]) -> dict[str, str]:
    """The first image with a stem keeps it. The others are numbered, but never into a stem that some image has."""
    taken = {_key(stem) for stem in stems.values()}
    numbers = {"classes": itertools.count(2)}  # classes.txt is not read as labels
    names = {}
    for image, stem in stems.items():
        if _key(stem) in numbers:
            names[image] = next(name for n in numbers[_key(stem)] if _key(name := f"{stem}-{n}") not in taken)
        else:
            names[image], numbers[_key(stem)] = stem, itertools.count(2)
    return names


def _key(stem: str) -> str:
    return exact_name(stem).casefold()  # as the file systems of Windows and macOS compare names


def _pairs_by_name(pair: dict[str, Path]) -> bool:
    try:
        return pair_files({modality: [file] for modality, file in pair.items()})[0] == [pair]
    except UserError:
        return False
