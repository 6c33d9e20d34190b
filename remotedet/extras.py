"""Imports a package that comes with one of the project's extras."""

import importlib
from typing import Any

from remotedet.errors import UserError


def require_extra(package: str, extra: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise UserError(
            f'{package} comes with an extra: in a clone of remotedet, run pip install ".[{extra}]".'
        ) from error
