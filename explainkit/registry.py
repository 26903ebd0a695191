"""Named, lazily imported implementations, so that listing them loads no heavy library."""

import importlib
from typing import Generic, TypeVar

from explainkit.errors import ExplainkitError, unknown_name

T = TypeVar("T")


class Registry(Generic[T]):
    """Maps a name to a summary and to an object, or to the `module:attribute` that holds it."""

    def __init__(self, kind: str, package: str, entries: dict[str, tuple[str, str]]) -> None:
        self.kind = kind
        self._package = package
        self._built_in = frozenset(entries)
        self._entries: dict[str, tuple[T | str, str]] = dict(entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def names(self) -> list[str]:
        return list(self._entries)

    def summary(self, name: str) -> str:
        return self._entries[name][1]

    def check(self, name: str) -> None:
        if name not in self._entries:
            raise unknown_name(self.kind, name, self._entries)

    def get(self, name: str) -> T:
        self.check(name)
        target = self._entries[name][0]
        if not isinstance(target, str):
            return target
        module, _, attribute = target.partition(":")
        found: T = getattr(importlib.import_module(f"{self._package}.{module}"), attribute)
        return found

    def add(self, name: str, target: T, summary: str) -> None:
        """Register the user's own entry. Registering it again replaces it, as notebooks need."""
        if name in self._built_in:
            raise ExplainkitError(f"'{name}' is a built-in {self.kind}. Choose another name.")
        self._entries[name] = (target, summary)
