"""What loading has to say: obstacles, warnings and notes, each with its place."""

from dataclasses import dataclass, field
from pathlib import Path

from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.support.errors import BridgeError, log


@dataclass
class Findings:
    source: Path
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _obstacles: list[tuple[int, str]] = field(default_factory=list)

    @property
    def obstacles(self) -> list[str]:
        return list(dict.fromkeys(text for _, text in sorted(self._obstacles, key=lambda entry: entry[0])))

    def about(self, layer: LayerText, text: str, line: int | None = None) -> str:
        return f"{self.source}:{line or layer.line}: {layer.label}: {text}"

    def refuse(self, layer: LayerText, cause: str, line: int | None = None) -> None:
        self._obstacles.append((line or layer.line, self.about(layer, cause, line)))

    def complain(self, line: int, cause: str) -> None:
        self._obstacles.append((line, f"{self.source}:{line}: {cause}"))

    def general(self, text: str) -> None:
        self._obstacles.append((0, text))

    def warn(self, layer: LayerText, text: str) -> None:
        self.warnings.append(self.about(layer, text))

    def note(self, layer: LayerText, text: str) -> None:
        self.notes.append(self.about(layer, text))

    def settle(self) -> None:
        """Raise every obstacle at once; with none, log the rest."""
        if self._obstacles:
            raise BridgeError(*self.obstacles)
        for text in dict.fromkeys(self.notes):
            log.info("%s", text)
        for text in dict.fromkeys(self.warnings):
            log.warning("%s", text)
