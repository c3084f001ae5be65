"""When to read, and when to commit."""

import math
from collections.abc import Sequence
from typing import Any

from streamkit.api import SECOND
from streamkit.config.pipeline import Pipeline
from streamkit.engine.output import Output
from streamkit.output import to_json

_OUTPUT_BYTES = 16 * 2**20, 64 * 2**20
"""The range of the limit on output that waits for a commit, over all tasks. It bounds memory and transactions."""
_OUTPUT_TO_STATE = 4
"""The output may grow to so many times the state that a commit stores, or storing would outweigh the work."""
_LEAST_OUTPUT_BYTES = 2**20
_READ_BYTES = 2**16, 2**24
_FIRST_READ_BYTES = 2**20
_INPUT_BYTES = 128 * 2**20
_STATE_BYTES_A_SECOND = 4 * 2**20
_TASK_SHARE, _PROCESS_SHARE = 0.1, 0.3
"""The largest share of wall time spent serializing state. Polling at low traffic has the same budget."""
_PAUSE_SECONDS = 0.2, 0.8
_LONGEST_SECONDS = 20


class CommitPolicy:
    """Commits about once a second: less often while storing the state is costly, and sooner when much has gathered."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._shortest = min(SECOND, pipeline.live_emit_every or SECOND) / SECOND
        self._longest_pause = min(_PAUSE_SECONDS[1], self._shortest, pipeline.idle / SECOND / 4)
        self._sink_wait = pipeline.sink.connector.commit_seconds
        self._lately_in = self._lately_out = 0
        """The bytes of recent input and of its output. Both are halved now and then, so that old polls fade."""
        self._output_limit = _OUTPUT_BYTES[0]
        self._max_state = pipeline.max_state
        self._input = self._output = self._stored = 0
        """The bytes of input and output since the last commit, and the bytes of state that it stored."""
        self._begun, self._wait = -math.inf, 0.0

    @property
    def read_bytes(self) -> int:
        """The size of the next poll, which is smaller while the input gives much output.

        Reads grow by degrees, since the first ones only open windows, and say nothing of the output to come.
        """
        fitting = self._output_limit * self._lately_in // self._lately_out if self._lately_out else _READ_BYTES[1]
        return _within(_READ_BYTES, min(fitting, max(_FIRST_READ_BYTES, 2 * self._lately_in)))

    def pause(self, stepping: float, tasks: int) -> float:
        """The seconds between polls once caught up. A step costs much the same for few records as for many."""
        return max(_PAUSE_SECONDS[0], min(stepping / _share(tasks), self._longest_pause))

    def begin(self, now: float, stored: int, packing: float, tasks: int) -> None:
        """A commit is on its way, with `stored` bytes of state that took `packing` seconds to make."""
        self._wait = max(self._shortest, min(packing / _share(tasks), _LONGEST_SECONDS))
        if self._output:
            self._wait = max(self._wait, self._sink_wait)
        room = _within(_OUTPUT_BYTES, _OUTPUT_TO_STATE * stored * tasks)
        self._output_limit = max(_LEAST_OUTPUT_BYTES, room // max(1, tasks))
        self._begun, self._stored, self._input, self._output = now, stored, 0, 0

    def add_input(self, size: int) -> None:
        self._input += size
        if self._lately_in > _READ_BYTES[1]:
            self._lately_in, self._lately_out = self._lately_in // 2, self._lately_out // 2
        self._lately_in += size

    def add_output(self, output: Output) -> None:
        written = _estimate(output.results) + _estimate(output.rejected)
        self._output += written
        self._lately_out += written

    @property
    def full(self) -> bool:
        """Whether so much output or input has gathered that a commit cannot wait.

        The size of the state is known only at a commit, so the input between two is kept well below `max_state`.
        """
        most = min(max(_INPUT_BYTES, self._stored), self._max_state // 4)
        return self._output >= self._output_limit or self._input > most

    def due(self, now: float) -> bool:
        """Whether to commit. State that is large beside the latest input is written at a bounded rate."""
        unearned = max(0, self._stored - self._input) / _STATE_BYTES_A_SECOND
        return now - self._begun >= max(self._wait, min(unearned, _LONGEST_SECONDS))


def _within(bounds: tuple[int, int], size: int) -> int:
    return max(bounds[0], min(size, bounds[1]))


def _share(tasks: int) -> float:
    return min(_TASK_SHARE, _PROCESS_SHARE / max(1, tasks))


def _estimate(lines: Sequence[Any]) -> int:
    sample = lines[:: len(lines) // 7 + 1]
    return sum(len(to_json(line)) for line in sample) * len(lines) // len(sample) if sample else 0
