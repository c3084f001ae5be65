"""What a live task remembers of a key."""

from dataclasses import dataclass, field

from streamkit.engine.live.held import LiveTrack


@dataclass(slots=True, eq=False)
class KeyState:
    key: str | None
    clock: int
    """The latest time seen for the key."""
    partition: int
    heard: int
    """The time of that partition when the key last spoke in it."""
    tracks: dict[str, LiveTrack] = field(default_factory=dict)
