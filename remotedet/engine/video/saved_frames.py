"""A video's frames as image files, so that its labels can be trained on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from remotedet.data.video.footage import Moment
from remotedet.engine.image_lists import ImageLists
from remotedet.engine.pictures import save_picture


class SavedFrames(ImageLists):
    """They are kept unaligned and at their own depth, and so are read again as they were."""

    def __init__(self, folder: Path, modalities: Iterable[str], stem: str) -> None:
        self.folder, self._stem, self.names = folder, stem, {}
        self.files = {modality: folder / f"{modality}.txt" for modality in modalities}
        self._saved: dict[str, Path] = {}
        for modality in self.files:
            (folder / "images" / modality).mkdir(parents=True)

    def save(self, moment: Moment) -> str:
        """Returns the image's name, for `add`."""
        for modality, picture in moment.pair.items():
            suffix = ".jpg" if modality == "rgb" else ".png" if np.asarray(picture).dtype.kind == "u" else ".tif"
            self._saved[modality] = Path("images", modality, f"{self._stem}_{moment.frame:06d}{suffix}")
            save_picture(self.folder / self._saved[modality], np.asarray(picture))
        return str(next(iter(self._saved.values())))

    def add(self, image: str) -> bool:
        self._list(self._saved)
        return True
