"""What `-o` and `--no-headers` do. A command that lists says only what its columns are."""

import abc
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from worker.environment import terminal

T = TypeVar("T")


class Printer(abc.ABC, Generic[T]):
    HEADER: ClassVar[tuple[str, ...]]
    WIDE: ClassVar[tuple[str, ...]] = ()
    """The columns that `-o wide` adds."""

    def __init__(self, output: str, *, no_headers: bool = False) -> None:
        self._output, self._shown = output, False
        self._header = (*self.HEADER, *(self.WIDE if output == "wide" else ()))
        self._table = terminal.Table(self._header, headed=not no_headers)
        self.for_people = output in ("table", "wide") and not no_headers
        """Otherwise a program may be reading, and stdout must have nothing but the list."""

    @abc.abstractmethod
    def row(self, item: T) -> Sequence[object]:
        """The cells of HEADER, and then those of WIDE."""

    @abc.abstractmethod
    def name(self, item: T) -> str:
        """KIND/NAME, as a command takes it."""

    @abc.abstractmethod
    def document(self, item: T) -> object: ...

    def show(self, items: Sequence[T]) -> None:
        """Call it again to add to the list, as a watch does."""
        if self._output in ("json", "yaml"):
            if self._shown and self._output == "yaml":
                terminal.say("---")
            terminal.document([self.document(each) for each in items], self._output)
        elif self._output == "name":
            for each in items:
                terminal.say(self.name(each))
        elif items:
            self._table.add(self.row(each)[: len(self._header)] for each in items)
        self._shown = True
