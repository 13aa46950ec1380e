"""A file with a class's name on each line."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from caffe_bridge.support import files, limits
from caffe_bridge.support.files import PathLike


@dataclass(frozen=True)
class ClassNames:
    """The first line names class 0. A class past the last line, or on a blank one, goes by its number."""

    names: tuple[str, ...] = ()

    @staticmethod
    def read(path: PathLike | None) -> "ClassNames":
        if path is None:
            return ClassNames()
        text = files.read_text(Path(path), limits.SMALL_TEXT_BYTES)
        return ClassNames(tuple(line.strip() for line in text.rstrip().split("\n")))

    def __getitem__(self, label: int) -> str:
        name = self.names[label] if 0 <= label < len(self.names) else ""
        return name or f"class {label}"

    def labels(self) -> dict[str, int]:
        """By whole line, and by first word, as ImageNet's "n01440764 tench" is known by its folder's name."""
        numbered = [(name, label) for label, name in enumerate(self.names) if name]
        first_words = Counter(name.split()[0] for name, _ in numbered)
        by_word = {name.split()[0]: label for name, label in numbered if first_words[name.split()[0]] == 1}
        return by_word | dict(reversed(numbered))
