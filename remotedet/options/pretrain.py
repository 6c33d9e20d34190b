"""The options of pretrain."""

from dataclasses import dataclass

from remotedet.options.common import RunOptions
from remotedet.options.parsers import MAX_IMGSZ, count, number, one_of, option, path, positive, share, text


@dataclass(frozen=True)
class PretrainOptions(RunOptions):
    data: str | None = option(None, path, "folder with train/CLASS/ and val/CLASS/ folders of images")
    scale: str | None = option(None, text, "model size (the YAML's)")
    resume: str | None = option(None, path, "last.pt to go on from")
    epochs: int = option(300, count, "passes over the training set")
    imgsz: int = option(224, number(int, 64, MAX_IMGSZ), "side of the square crops")
    batch: int = option(128, number(int, 2), "images at once, rounded down to an even number on each rank")
    workers: int = option(8, number(int, 0), "most processes that read images for a GPU")
    seed: int = option(0, number(int, 0, 2**32 - 1), "seed of the weights, the order and the augmentation")
    optimizer: str = option("AdamW", one_of("AdamW", "Muon"), "AdamW or Muon")
    lr0: float | None = option(None, positive, "learning rate after warm-up (0.001 * sqrt(batch / 1024))")
    weight_decay: float = option(0.05, positive, "on weight matrices and kernels only")
    warmup_epochs: float = option(5.0, positive, "epochs over which the learning rate rises")
    label_smoothing: float = option(0.1, share, "softening of the class targets")
    randaugment: int = option(9, number(int, 0, 10), "magnitude of RandAugment; 0 turns it off")
    mixup: float = option(0.8, positive, "Mixup's alpha; 0 turns it off")
    cutmix: float = option(1.0, positive, "CutMix's alpha; 0 turns it off")
    erasing: float = option(0.25, share, "chance that a patch is erased")
