"""An ImageNet-style folder, read through timm's augmentation."""

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.datasets import ImageFolder

from remotedet.data.frames import read_frame
from remotedet.errors import UserError
from remotedet.extras import require_extra
from remotedet.log import LOGGER
from remotedet.options import PretrainOptions


class _Listing(ImageFolder):
    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        """Leaves out hidden folders, such as a notebook's checkpoints."""
        names = [name for name in super().find_classes(directory)[0] if not name.startswith(".")]
        return names, {name: index for index, name in enumerate(names)}


class ClassFolders:
    def __init__(self, root: Path, split: str, options: PretrainOptions) -> None:
        try:
            listing = _Listing(root / split)
        except FileNotFoundError as error:
            raise UserError(f"{root / split} must hold one folder of images for each class: {error}") from None
        self.names, self.training, self.seed = listing.classes, split == "train", options.seed
        self.files = [(Path(file), label) for file, label in listing.samples if not Path(file).name.startswith(".")]
        timm_data = require_extra("timm.data", "timm")
        self.transform = timm_data.create_transform(
            options.imgsz,
            is_training=self.training,
            auto_augment=f"rand-m{options.randaugment}-mstd0.5-inc1" if options.randaugment else None,
            interpolation="bicubic",
            re_prob=options.erasing,
            mean=(0, 0, 0),  # a detector takes 0-1 images as they are
            std=(1, 1, 1),
        )
        self.mix = timm_data.Mixup(
            options.mixup, options.cutmix, label_smoothing=options.label_smoothing, num_classes=len(self.names)
        )
        self.mix.mixup_enabled = bool(options.mixup or options.cutmix)

    def __len__(self) -> int:
        return len(self.files)

    def batch(self, epoch: int, indices: list[int]) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 pixels, with soft labels for training and class numbers for val."""
        # timm draws from the global generators. Seeded here, a batch is the same whichever process makes it.
        seed = int(np.random.default_rng([self.seed, epoch, *indices]).integers(2**32))
        for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            set_seed(seed)
        crops, numbers = zip(*map(self._crop, indices), strict=True)
        images, labels = torch.stack(crops), torch.tensor(numbers)
        if self.training:
            images, labels = self.mix(images, labels)
        return images.mul_(255).round_().byte().permute(0, 2, 3, 1).contiguous(), labels

    def _crop(self, start: int) -> tuple[Tensor, int]:
        for step in range(len(self)):
            file, label = self.files[(start + step) % len(self)]
            try:
                crop = self.transform(Image.fromarray(read_frame({"rgb": file}).pixels))
            except UserError as error:
                LOGGER.warning(f"{error} {'Training skips it.' if self.training else 'It counts as wrong.'}")
                continue
            return crop, label if self.training or not step else -1
        raise UserError("None of the images can be read.")
