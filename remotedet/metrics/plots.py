"""Pictures of a set of scores."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from remotedet.metrics.matching import WORKING_CONFIDENCE
from remotedet.metrics.scores import Scores

LINE_STYLES = ("-", "--", ":", "-.")


def save_score_plots(scores: Scores, folder: str | Path) -> None:
    """Write pr_curve.png and confusion_matrix.png."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _precision_recall_figure(scores).savefig(folder / "pr_curve.png", dpi=130, bbox_inches="tight")
    _confusion_figure(scores).savefig(folder / "confusion_matrix.png", dpi=130, bbox_inches="tight")


def _precision_recall_figure(scores: Scores) -> Figure:
    figure = Figure(figsize=(6.5, 5))
    axes = figure.subplots()
    colours = colormaps["tab10"]
    lines, labels = [], []
    for index, (name, curve) in enumerate(scores.curves.items()):
        # Steps that end on the axis, so that the area under each line is its AP.
        recall = np.r_[0, curve.recall, curve.recall[-1:]]
        precision = np.r_[curve.precision[:1], curve.precision, 0]
        style = LINE_STYLES[index // colours.N % len(LINE_STYLES)]
        lines += axes.step(recall, precision, where="pre", color=colours(index % colours.N), linestyle=style)
        labels.append(f"{name}  {scores.per_class[name]['ap50']:.3f}")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.01))
    axes.set_title(f"mAP50 {scores.map50:.3f} (polygon IoU, area rule)")
    axes.grid(alpha=0.25)
    if lines:
        # The names go in afterwards, since a legend may drop a label that starts with an underscore.
        legend = axes.legend(
            lines, ["class"] * len(lines), title="AP50", loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)
    return figure


def _confusion_figure(scores: Scores) -> Figure:
    names, counts = [*scores.names, "background"], scores.confusion
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(3.5 + 0.45 * len(names), 20)
    figure = Figure(figsize=(side + 1, side))
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="Share of the row", fraction=0.045)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(float(column), float(row), str(counts[row, column]), ha="center", va="center", color=colour, size=9)
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="Detected as", ylabel="Labelled as")
    axes.set_title(f"Objects at confidence {WORKING_CONFIDENCE}, polygon IoU 0.5")
    return figure
