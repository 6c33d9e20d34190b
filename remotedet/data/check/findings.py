"""What `check` can find in a data set, and which of it is a fault."""

from dataclasses import dataclass

# A fault makes train or val stop, lose an image or overstate a score. Each kind has its heading in the report.
FAULTS = {
    "files": "Files that are missing or cannot be told apart",
    "orphan": "Images with no partner (add it, or choose the complete pairs with 'list')",
    "unreadable": "Unreadable images",
    "sizes": "Pairs whose sizes or grids do not fit",
    "refused": "Images that cannot be used as they are",
    "label": "Label faults",
    "leak": "Training frames that are also in another split",
}
NOTES = {
    "absent": "Splits that are not on disk",
    "same_split": "Splits that repeat another",
    "shared": "Frames in two held-out splits",
    "offset": "Thermal images that lie off their RGB partners",
    "unlabelled": "Images with no label file, taken as background",
    "stray_label": "Label files with no image",
    "label_size": "Labels that state another size than their image has",
    "outside": "Labels with boxes wholly outside the image",
    "repeated": "Labels that repeat a box",
    "skipped": "Labels with objects that are skipped",
    "empty_class": "Classes with no box to train on",
}


@dataclass(frozen=True)
class Finding:
    kind: str  # a key of FAULTS or NOTES
    message: str  # names the file, and the line if there is one
