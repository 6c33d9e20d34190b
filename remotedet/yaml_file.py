"""Finding and reading YAML files, with nothing in them able to run code."""

import re
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from remotedet.errors import UserError

CHECKOUT_FOLDERS = {"remotedet.model_yaml": "cfg", "remotedet.data_yaml": "data"}
MAX_BYTES = 1_000_000
MAX_NODES = 100_000

# What to do, by words of the parser's complaint.
_ADVICE = {
    r"character '\t'": "Use spaces, not tabs.",
    "character '`'": "Remove the ``` lines.",
    "escape": "In double quotes a backslash is an escape: write a path with / or in single quotes.",
    "alias": "Put a value that starts with * in quotes.",
}
_ESCAPED_PATH = re.compile(r"[\a\b\t\v\f\r]|^[^ ]*\n[^ ]+$")  # what "D:\new\train" turns into


class Text(str):
    """A value as it was typed, which knows its line."""

    line: int


class _Loader(yaml.SafeLoader):
    """Counts as it parses, since a whole file of short values would take long to refuse."""

    nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise yaml.MarkedYAMLError(problem=f"it has over {MAX_NODES:,} values", problem_mark=self.get_mark())
        return super().compose_node(parent, index)


class _TypedLoader(_Loader):
    pass


class _TextLoader(_Loader):
    pass


def _construct_text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> Text:
    text = Text(loader.construct_scalar(node))
    if not node.style and text.startswith(("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}")):
        raise yaml.MarkedYAMLError(problem="curly quotes must be straight ones", problem_mark=node.start_mark)
    text.line = node.start_mark.line + 1
    return text


# YAML 1.1 would leave a learning rate such as 1e-3 as a string.
_TypedLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+$"), list("-+0123456789")
)
for _kind in ("str", "int", "float", "bool", "null", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _construct_text)


def read_yaml(path: str | Path, *, as_text: bool = False) -> dict[Any, Any]:
    """With `as_text` every key and value is a `Text`, so that `no`, `010` and `1.10` stay as typed."""
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path}: over {MAX_BYTES:,} bytes, which is too large for a YAML file of settings.")
    data = data.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # as pasted from a web page
    try:
        loader = (_TextLoader if as_text else _TypedLoader)(data)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path}: expected lines of the form 'key: value'.")
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        where = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = next((f" {text}" for words, text in _ADVICE.items() if words in f"{error.problem}{context}"), "")
        raise UserError(f"{where}: not valid YAML: {error.problem}{context}.{advice}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{path}: not UTF-8 text ({error.reason} at position {error.position}). Save it as UTF-8."
        ) from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply.") from None
    except UserError:
        raise
    except (ValueError, KeyError) as error:  # an impossible date, or a value that does not fit its tag
        raise UserError(f"{path}: not valid YAML: {error}.") from None


def _check_nodes(root: yaml.Node) -> None:
    """Follows aliases as any later reader would, so that bombs and cycles run into the limit here."""
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            if node.style == '"' and _ESCAPED_PATH.search(node.value):
                raise yaml.MarkedYAMLError(problem="an escape gives a control character", problem_mark=node.start_mark)
            continue
        count += len(node.value)
        if count > MAX_NODES:
            raise yaml.MarkedYAMLError(problem=f"it expands to over {MAX_NODES:,} values", problem_mark=node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
            continue
        seen = set()
        for key, value in node.value:
            pending += [key, value]
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)


def shipped_folder(package: str) -> Path:
    # `python -m remotedet` in a checkout imports the source tree, where the YAML folders lie beside the package.
    beside = Path(__file__).parents[1] / CHECKOUT_FOLDERS[package]
    return Path(str(resources.files(package))) if find_spec(package) else beside


def find_yaml(name: str | Path, package: str) -> Path:
    """The file at that path, or else the one of that bare name that ships in `package`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = {file.name: file for file in sorted(shipped_folder(package).glob("*.yaml"))}
    if str(name) in shipped:
        return shipped[str(name)]
    cause = "is a folder, not a YAML file" if path.is_dir() else "was not found"
    raise UserError(f"'{name}' {cause}. Give the path of a YAML file, or one that ships: {', '.join(shipped)}.")
