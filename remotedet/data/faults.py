"""Where a reader sends a fault that it could read past. `check` lists them all; other verbs stop at the first."""

from collections.abc import Callable

from remotedet.errors import UserError

OnFault = Callable[[str], None]


def refuse(message: str) -> None:
    raise UserError(message) from None
