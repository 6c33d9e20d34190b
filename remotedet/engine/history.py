"""A training run's figures by epoch: results.csv and its curves."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from remotedet.engine.run_folder import replacing

SCORE_RULES = {
    "map50": "polygon IoU 0.5, area rule",
    "map50_voc07": "polygon IoU 0.5, 11-point rule",
    "map50_95": "polygon IoU 0.5-0.95, area rule",
    "map50_probiou": "ProbIoU 0.5, as Ultralytics",
}
History = list[dict[str, float]]


def _table(history: History) -> pd.DataFrame:
    losses = [column for column in history[0] if column.endswith("_loss")]
    return pd.DataFrame(history, columns=["epoch", "time", "lr", *losses, *SCORE_RULES])


def save_history(history: History, folder: Path) -> None:
    with replacing(folder / "results.csv") as file:
        _table(history).to_csv(file, index=False, float_format="%.6g")


def save_curves(history: History, folder: Path) -> None:
    table, figure = _table(history), Figure(figsize=(14, 6), layout="constrained")
    for index, column in enumerate(table.columns[3:], 1):
        axes = figure.add_subplot(2, 4, index)
        axes.plot(table["epoch"], table[column], marker=".")
        axes.set(title=f"{column}\n{SCORE_RULES.get(column, 'training')}", xlabel="epoch")
    figure.savefig(folder / "results.png", dpi=100)
