"""The one exception for mistakes that the user can mend, and the one logger."""

import difflib
import logging
from collections.abc import Iterable

log = logging.getLogger("explainkit")


class ExplainkitError(ValueError):
    """A problem with the input or the environment. The message gives the cause and the remedy."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> ExplainkitError:
    """Build the error for a name that is not among the valid ones."""
    names = list(valid)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return ExplainkitError(f"Unknown {kind} '{name}'.{hint} Choose from: {listed(names, 60)}.")


def listed(items: Iterable[object], limit: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    words = [str(item) for item in items]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more


def first_line(error: BaseException) -> str:
    """Describe another library's exception in one line."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
