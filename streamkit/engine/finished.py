"""The engine for finished files: records come sorted by time, so none is ever late."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from streamkit.batch import Batch
from streamkit.config.pipeline import Pipeline, SummarySpec
from streamkit.engine.desk import Desk
from streamkit.engine.groups import Groups
from streamkit.engine.host import Host
from streamkit.engine.output import Output
from streamkit.engine.screen import Screen
from streamkit.engine.track import NO_WIDTHS, Track
from streamkit.engine.verdicts import Verdicts
from streamkit.engine.windows import NEVER

_CLOSED_AT_ONCE = 256


class OutOfOrderError(Exception):
    """A record is older than one before it. Begin again with a new engine and sorted records."""


class FinishedEngine:
    def __init__(self, pipeline: Pipeline, host: Host) -> None:
        self._desk = Desk(pipeline, host)
        self._tracks: dict[SummarySpec, dict[str | None, Track]] = {spec: {} for spec in pipeline.summaries.values()}
        self._clock = NEVER

    def step(self, batch: Batch) -> Output:
        output = Output(records=len(batch) + len(batch.rejected))
        verdicts = Verdicts(len(self._tracks))
        if len(batch):
            earlier = self._advance(batch)
            keys = batch.keys
            groups = (
                Groups.of(list(keys.names), keys.codes) if keys else Groups.of([None], np.zeros(len(batch), np.int8))
            )
            for spec in self._tracks:
                screen = Screen(spec, batch, groups, verdicts, refused=np.empty(0, np.intp))
                self._feed(spec, screen, groups.keys)
                screen.count(output)
            windows = self._desk.windows
            if windows.size and windows.first_start(earlier) < windows.first_start(self._clock):
                self._close_due()
        output.rejected = verdicts.lines(batch)
        return self._desk.clear(output)

    def finish(self) -> Iterator[Output]:
        """Closes every window, a few at a time, so that their lines need not all be in memory."""
        waiting: defaultdict[int, list[Track]] = defaultdict(list)
        for tracks in self._tracks.values():
            for track in tracks.values():
                for window in track.panes:
                    waiting[window].append(track)
        for window in sorted(waiting):
            due = sorted(waiting.pop(window), key=lambda track: track.key or "")
            for first in range(0, len(due), _CLOSED_AT_ONCE):
                for track in due[first : first + _CLOSED_AT_ONCE]:
                    track.close(window)
                yield self._desk.clear(Output())

    def _advance(self, batch: Batch) -> int:
        """Moves the clock to the batch's end, and returns where it stood."""
        earlier, times = self._clock, batch.times
        if times is not None:
            if times[0] < earlier or (times[1:] < times[:-1]).any():
                raise OutOfOrderError
            self._clock = times.item(-1)
        return earlier

    def _feed(self, spec: SummarySpec, screen: Screen, keys: list[str | None]) -> None:
        tracks = self._tracks[spec]

        def known(group: int) -> Mapping[str, int]:
            return track.widths if (track := tracks.get(keys[group])) else NO_WIDTHS

        def track_of(key: str | None) -> Track:
            return tracks.get(key) or tracks.setdefault(key, Track(self._desk, spec, key))

        screen.check_widths(known)
        if screen.widths:
            for group, key in enumerate(keys):
                track_of(key).learn_widths(screen, group)
        for group, (columns, _, start, stop) in screen.deal({}):
            track_of(keys[group]).feed(columns, start, stop, self._clock)

    def _close_due(self) -> None:
        for spec, tracks in self._tracks.items():
            for track in tracks.values():
                track.close_until(self._clock)
            self._tracks[spec] = {key: track for key, track in tracks.items() if track.panes or track.widths}
