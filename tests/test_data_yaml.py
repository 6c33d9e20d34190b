import subprocess
import sys

import pytest

from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.errors import UserError
from remotedet.yaml_file import find_yaml, read_yaml

SPLIT = "train: {rgb: a, tir: b, labels: c}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40))


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "data.yaml").write_text(text, encoding="utf-8")
        return tmp_path / "data.yaml"

    return write


def test_values_are_typed(write):
    assert read_yaml(write("\ufefflr:\u00a01e-3\r\nrows: [[-1, 2.5, Conv]]\r\n")) == {
        "lr": 0.001,
        "rows": [[-1, 2.5, "Conv"]],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "line 3.*'a' is given twice"),
        ("a: 1\nb: [2\nc: 3\n", "line 3: not valid YAML.*line 2"),
        ("a: 2024-13-45\n", "not valid YAML"),
        ("", "key: value"),
        ("- a\n", "key: value"),
        ("a: &a [*a]\n", "expands"),
        pytest.param(BOMB, "expands", id="bomb"),
        pytest.param(MERGE_BOMB, "expands", id="merge bomb"),
        pytest.param("a:\n" + "- " * 3000 + "b", "nested", id="deep"),
        pytest.param("a: " + "x" * 1_000_000, "too large", id="large"),
    ],
)
def test_bad_yaml_is_refused(write, text, message):
    with pytest.raises(UserError, match=f"data.yaml.*{message}"):
        read_yaml(write(text))


@pytest.mark.parametrize("read", [read_yaml, load_data_spec])
def test_yaml_cannot_run_code(write, tmp_path, read):
    with pytest.raises(UserError, match="line 1"):
        read(write(f"names: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"))
    assert not (tmp_path / "ran").exists()


def test_a_local_file_comes_before_a_shipped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_yaml("dronevehicle.yaml", "remotedet.data_yaml").is_file()
    with pytest.raises(UserError, match=r"not found.*ships: .*dronevehicle.yaml"):
        find_yaml("elsewhere/dronevehicle.yaml", "remotedet.data_yaml")
    (tmp_path / "dronevehicle.yaml").touch()
    assert find_yaml("dronevehicle.yaml", "remotedet.data_yaml").absolute().parent == tmp_path


@pytest.mark.parametrize("names", ["[no, 010, on, 1.10, null]", "{1: 010, 0: no, 2: on, 3: 1.10, 4: null}"])
def test_class_names_stay_plain_text(write, names):
    spec = load_data_spec(write(f"names: {names}\n{SPLIT}"))
    assert spec.names == ("no", "010", "on", "1.10", "null")
    assert {type(text) for text in (*spec.names, *spec.splits, spec.format)} == {str}  # they go into checkpoints


def test_splits_and_modalities(write, tmp_path):
    spec = load_data_spec(write("names: [car]\ntrain: {tir: b, rgb: [a, 'x\\y']}\nnight: {tir: b}\ntest:\n"))
    assert list(spec.splits) == ["train", "night"]
    assert (spec.modalities("train"), spec.modalities("night")) == (("rgb", "tir"), ("tir",))
    assert spec.splits["train"].images["rgb"] == (tmp_path / "a", tmp_path / "x/y")
    with pytest.raises(UserError, match=r"no split 'val'.*train, night"):
        spec.modalities("val")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("boarder: 100", "Did you mean 'border'"),
        ("Format: voc", "Did you mean 'format'"),
        ("valid: {rgb: a}", "Did you mean 'val'"),
        ("val: {rgb: a, label: c}", "Did you mean 'labels'"),
        ("val: {rgb: a, labels: {ir: c}}", "Did you mean 'tir'"),
        ("val: {labels: c}", "needs an rgb or a tir"),
        ("tir: b", "belongs inside a split"),
        ("format: coco", "not one of yolo, dota, voc"),
        ("border: -1", "whole number"),
        ("nc: 3", "has 2 classes"),
        ("channels: 10", "many-band"),
        ("aliases: {truvk: truk}\nformat: voc", "Did you mean 'truck'"),
        ("ignore: [Car]\nformat: voc", "already has a meaning"),
        ("ignore: [person]", "takes ids"),
    ],
)
def test_mistakes_name_their_line(write, line, message):
    with pytest.raises(UserError, match=f"data.yaml, line 3: .*{message}"):
        load_data_spec(write(f"names: [car, truck]\n{SPLIT}{line}\n"))


@pytest.mark.parametrize("names", ["names: [car, Car]", "names: {1: car}", "names: car, truck", "names: []", ""])
def test_bad_names_are_refused(write, names):
    with pytest.raises(UserError, match="'names'"):
        load_data_spec(write(f"{names}\n{SPLIT}"))


def test_where_the_root_is(write, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.delenv("REMOTEDET_DATASETS", raising=False)
    file = write(f"path: images\nnames: [car]\n{SPLIT}")
    assert load_data_spec(file).root == tmp_path / "images"
    assert load_data_spec(file, path="moved").root == tmp_path / "work/moved"
    assert load_data_spec("dronevehicle.yaml").root == tmp_path / "work/datasets/DroneVehicle"
    monkeypatch.setenv("REMOTEDET_DATASETS", str(tmp_path / "sets"))
    assert load_data_spec("dronevehicle.yaml").root == tmp_path / "sets/DroneVehicle"


def test_an_absent_release_says_where_to_get_it(tmp_path):
    spec = load_data_spec("dronevehicle.yaml", path=tmp_path)
    with pytest.raises(UserError, match=r"(?s)github.com/VisDrone/DroneVehicle.*train.trainimgr.*path=DIR"):
        load_split(spec, "train", ("rgb", "tir"), "tir")


def test_reading_data_needs_no_torch():
    code = "import sys, remotedet.data.splits; sys.exit('torch' in sys.modules or 'ultralytics' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
