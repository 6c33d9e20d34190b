import json

import numpy as np
import pandas as pd
import pytest
import shapely


def test_the_demo_writes_everything_and_says_where(demo):
    assert str((demo / "predict").resolve()) in (demo.parents[2] / "output.txt").read_text()
    written = {
        "train": ["weights/best.pt", "weights/last.pt", "args.yaml", "results.csv", "results.png", "train_batch0.jpg"],
        "val": ["metrics.json", "dota/Task1_car.txt", "pr_curve.png", "confusion_matrix.png"],
        "predict": ["predictions.csv", "val00000.jpg"],
    }
    assert [name for verb, names in written.items() for name in names if not (demo / verb / name).is_file()] == []


def test_the_demo_model_scores_well(demo):
    assert json.loads((demo / "val/metrics.json").read_text())["map50"] >= 0.8


@pytest.mark.parametrize("only", ["rgb", "tir"])
def test_it_finds_vehicles_that_one_modality_alone_shows(demo, only):
    from remotedet.demo import SIZE

    table, found = pd.read_csv(demo / "predict/predictions.csv"), []
    for stem, shown in json.loads((demo / "data/visibility.json").read_text())["val"].items():
        rows = np.loadtxt(demo / f"data/val/labels/{stem}.txt", ndmin=2)[np.array(shown) == only]
        detected = shapely.polygons(table[table.image.str.contains(stem)].loc[:, "x1":].to_numpy().reshape(-1, 4, 2))
        for truth in shapely.polygons(rows[:, 1:].reshape(-1, 4, 2) * SIZE):
            overlap = shapely.area(shapely.intersection(truth, detected)) / shapely.area(shapely.union(truth, detected))
            found.append((overlap > 0.5).any())
    assert len(found) > 30
    assert np.mean(found) >= 0.8
