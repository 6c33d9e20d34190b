"""Errors that the user can mend."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in an option or an input file. The command line prints it with no traceback."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0)
    return f"Did you mean '{nearest[0]}'?" if nearest else ""
