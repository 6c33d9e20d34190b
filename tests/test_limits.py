"""Label and YAML files at their limits, and as users save them."""

from pathlib import Path

import pytest

from remotedet.data.labels import collector
from remotedet.data.labels.formats import FORMATS
from remotedet.errors import UserError
from remotedet.yaml_file import read_yaml

OBJECT = "<object><name>car</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"


def read(label_format, text):
    Path("label").write_text(text, encoding="utf-8")
    return FORMATS[label_format].read(Path("label"), (100, 100), collector.Collector(["car"], {}, []))


@pytest.mark.parametrize(
    ("label_format", "layout", "row"),
    [("yolo", "{}", "0 .5 .5 .1 .1\n\n"), ("voc", "<annotation>{}</annotation>", OBJECT)],
)
def test_boxes_up_to_the_limit_are_read(monkeypatch, label_format, layout, row):
    monkeypatch.setattr(collector, "MAX_BOXES", 50)
    assert len(read(label_format, layout.format(row * 50))) == 50
    with pytest.raises(UserError, match="label: past the limit of 50 boxes"):
        read(label_format, layout.format(row * 51))


@pytest.mark.parametrize("label_format", FORMATS)
def test_a_huge_label_file_is_refused_unread(label_format):
    with Path("label").open("wb") as file:
        file.truncate(collector.MAX_BYTES + 1)
    with pytest.raises(UserError, match="limit of 64,000,000 bytes"):
        FORMATS[label_format].read(Path("label"), (100, 100), collector.Collector(["car"], {}, []))


def test_yaml_values_are_counted_before_the_end_is_reached(monkeypatch):
    monkeypatch.setattr("remotedet.yaml_file.MAX_NODES", 50)
    Path("a.yaml").write_text("a:\n" + "- x\n" * 60 + "[ broken")
    with pytest.raises(UserError, match="over 50 values"):
        read_yaml("a.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n\trgb: a", "not tabs"),
        ("\n```yaml\nnames: [a]\n```", "Remove the ``` lines"),
        ("names: [a]\nignore: [*]", "in quotes"),
        ('names: [a]\npath: "C:\\Users\\me"', "single quotes"),
        ('names: [a]\npath: "D:\\my sets\\train"', "single quotes"),
        ('names: [a]\npath: "D:\\val"', "single quotes"),
        ('names: [a]\npath: "D:\\new"', "single quotes"),
    ],
)
def test_common_yaml_slips_are_explained(text, message):
    Path("a.yaml").write_text(text)
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read_yaml("a.yaml")


def test_curly_quotes_do_not_become_part_of_a_name():
    Path("a.yaml").write_text("train: a\nnames: [\u201ccar\u201d]", encoding="utf-8")
    with pytest.raises(UserError, match=r"line 2: .*curly quotes"):
        read_yaml("a.yaml", as_text=True)


def test_deliberate_escapes_still_work():
    Path("a.yaml").write_text('path: "D:\\\\new\\\\train"\ndownload: "import os\\nif x:\\n  y()\\n"')
    assert read_yaml("a.yaml") == {"path": "D:\\new\\train", "download": "import os\nif x:\n  y()\n"}


def test_an_invisible_character_is_shown():
    with pytest.raises(UserError, match=r"line 2: '\\ufeff0' is not a number"):
        read("yolo", "\ufeff0 .5 .5 .1 .1\n" * 2)  # two files from Windows, joined
