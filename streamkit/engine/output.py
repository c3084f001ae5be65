"""What one step of an engine gives."""

from collections import Counter
from dataclasses import dataclass, field

from streamkit.batch import Line


@dataclass(slots=True)
class Output:
    lines: list[Line] = field(default_factory=list)
    """Summaries and rows. Each key's windows are in order."""
    rejected: list[Line] = field(default_factory=list)
    records: int = 0
    """Records read, the rejected ones too."""
    usable: Counter[str] = field(default_factory=Counter)
    """By summary, as are the next two: records that passed `where` and were neither missing nor invalid."""
    missing: Counter[str] = field(default_factory=Counter)
    filtered: Counter[str] = field(default_factory=Counter)
    restarts: int = 0
    """Of ladders. A summarizer's are counted when it is stored or closed."""
