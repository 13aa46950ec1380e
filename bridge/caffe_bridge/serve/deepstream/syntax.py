"""What nvinfer's two syntaxes have in common: where a key stands in the text, and how its value is spelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Span(NamedTuple):
    """A range of characters in a configuration's text."""

    start: int
    end: int


@dataclass(frozen=True)
class Entry:
    """One key and its value.

    Attributes:
        line: The number of its first line, from 1.
        value: The value before nvinfer splits it or reads its escapes.
        start: Where that line starts in the text.
        written: The value as it is written, quotes included.
    """

    section: str
    key: str
    line: int
    value: str
    start: int
    written: Span


class Outline(NamedTuple):
    """Every key that nvinfer would see, in order, and where the name of each of its sections is written."""

    entries: list[Entry]
    headers: dict[str, int]


class Malformed(Exception):
    """Text that nvinfer would not read. The message has cause and remedy, and the caller adds the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Syntax(Protocol):
    """One way to write a configuration."""

    # What stands between a key and its value.
    separator: str
    # What stands before a key in a new section.
    indent: str

    def outline(self, text: str) -> Outline:
        """Find the sections and keys. Raises Malformed."""

    def header(self, section: str) -> str:
        """The line that starts a section."""

    def text_of(self, entry: Entry) -> str:
        """The value as one string. Raises Malformed."""

    def items_of(self, entry: Entry) -> list[str]:
        """The value as a list. Raises Malformed."""

    def spell(self, text: str) -> str:
        """How to write a string so that it is read back as it is."""

    def spell_items(self, items: Sequence[str]) -> str | None:
        """The same for a list, or None if this syntax cannot hold these items."""
