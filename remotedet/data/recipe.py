"""Which train options a data YAML may set."""

from dataclasses import fields
from typing import Any

from remotedet.errors import UserError
from remotedet.options import RunOptions, TrainOptions, canonical_name, parse_values, parsers

# A data YAML comes with a download, so it has no say in what is read, what is written or what the machine spends.
_FREE_TEXT = (parsers.path, parsers.path_or_flag, parsers.text, str)
_USERS_OWN = {
    *(entry.name for entry in fields(RunOptions)),
    *(entry.name for entry in fields(TrainOptions) if entry.metadata["parse"] in _FREE_TEXT),
    "workers",
    "cache",
}


def recipe_entry(name: str, value: Any) -> dict[str, Any]:
    if canonical_name(name, value) in _USERS_OWN:
        raise UserError(f"a data YAML cannot set '{name}'. Give {name}= as an option of the command.")
    return parse_values(TrainOptions, {str(name): value})
