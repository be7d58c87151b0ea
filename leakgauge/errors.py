"""Errors that a user can act on."""

import difflib
from collections.abc import Callable, Iterable

NO_MULTI_LABEL = "leakgauge does not audit multi-label classifiers."


class InputError(ValueError):
    """Bad input. Each argument is one problem: the file, the cause and the next step."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class Unreachable(RuntimeError):
    """A server stayed away for longer than its client waits."""


class Problems:
    """Gathers the problems of independent checks, so that a user sees them all at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, problem: str) -> None:
        self.found.append(problem)

    def attempt[**P, T](self, check: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """What the check returns, or None where it found problems."""
        try:
            return check(*args, **kwargs)
        except InputError as error:
            self.found.extend(error.args)
            return None

    def error(self) -> InputError:
        return InputError(*dict.fromkeys(self.found))


def unsupported_kind(name: object, kind: str) -> InputError:
    return InputError(f"{name} is {kind}. leakgauge audits image classifiers and vision-language models.")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def first_few(items: list[str], limit: int = 4) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence to append to a message, with its leading space."""
    near = difflib.get_close_matches(name, list(known), n=1)
    if near:
        return f" Did you mean {near[0]!r}?"
    return f" {otherwise}" if otherwise else ""
