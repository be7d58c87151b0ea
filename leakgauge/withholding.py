"""Keeps error messages out of Prefect's database under --redact. Any of them may name a private file."""

from collections.abc import Iterator
from contextlib import contextmanager

WITHHELD = "--redact keeps the cause out of Prefect. The console of the command or service shows it."


class Withheld(Exception):
    """Carries an error past Prefect, which records only this message."""

    error: Exception


@contextmanager
def withholding(redact: bool) -> Iterator[None]:
    """For the inside of a task or flow."""
    try:
        yield
    except Exception as error:
        if not redact or isinstance(error, Withheld):
            raise
        carrier = Withheld(f"{type(error).__name__}. {WITHHELD}")
        carrier.error = error
        raise carrier from None


@contextmanager
def unwrapping() -> Iterator[None]:
    """For the caller of that task or flow, which gets the error itself."""
    try:
        yield
    except Withheld as carrier:
        raise carrier.error from None
