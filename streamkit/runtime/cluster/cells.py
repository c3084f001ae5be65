"""Divides the records of a run into cells of about equal size, each of which fits in a worker's memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamkit.windows import Integers, WindowAssigner


class Sample(NamedTuple):
    """Some random records of one chunk."""

    hashes: Integers
    """The hashes of their keys."""
    times: Integers
    """They are all 0 in a pipeline without `time`."""
    weight: float
    """The bytes that each stands for."""


class Shard(NamedTuple):
    """Where the records of some keys are cut, in the order of time and then of chunks. `n` cuts make `n + 1` cells."""

    times: Integers
    chunks: Integers
    clean: list[bool]
    """Whether no window crosses the cut. Otherwise the engine's state goes from the cell before to the cell after."""


class Cells:
    """The cells of a run, numbered shard after shard.

    `windows` are given where nothing lasts from one window to the next. A cut then moves back to the start of its
    window, if the cut before allows that, so that even one key is summarized side by side.
    """

    def __init__(self, samples: Sequence[Sample], shards: int, size: float, windows: WindowAssigner | None) -> None:
        counts = [len(sample.times) for sample in samples]
        chunks, weights = np.arange(len(samples)).repeat(counts), np.repeat([s.weight for s in samples], counts)
        times, owners = np.concatenate([s.times for s in samples]), np.concatenate([s.hashes for s in samples]) % shards
        order = np.lexsort((chunks, times, owners))
        members = np.split(order, owners[order].searchsorted(np.arange(1, shards)))
        self.shards = [_cut(times[own], chunks[own], weights[own].cumsum() // size, windows) for own in members]
        self.firsts = np.cumsum([0, *(len(shard.times) + 1 for shard in self.shards)])
        """The number of each shard's first cell, and then the number of cells."""

    def of(self, chunk: int, hashes: Integers, times: Integers) -> Integers:
        """The cell of each record of a chunk."""
        owners, cells = hashes % len(self.shards), np.empty(len(times), np.int64)
        order = owners.argsort(kind="stable")
        members = np.split(order, owners[order].searchsorted(np.arange(1, len(self.shards))))
        for first, shard, own in zip(self.firsts, self.shards, members, strict=False):
            edges = shard.times + (shard.chunks > chunk)  # At the time of a cut, earlier chunks lie before it.
            cells[own] = first + edges.searchsorted(times[own], "right")
        return cells


def _cut(times: Integers, chunks: Integers, filled: Integers, windows: WindowAssigner | None) -> Shard:
    """`filled` counts the cells that are full at each of a shard's sorted samples."""
    at = np.flatnonzero(np.diff(filled)) + 1
    starts = (windows.starts(times[at]) if windows else times[at]).tolist()
    cuts, clean = [(times.item(0), chunks.item(0))] if len(times) else [], []
    for time, chunk, start in zip(times[at].tolist(), chunks[at].tolist(), starts, strict=True):
        between_windows = windows is not None and start > cuts[-1][0]
        if (cut := (start, 0) if between_windows else (time, chunk)) > cuts[-1]:
            cuts.append(cut)
            clean.append(between_windows)
    columns = np.array(cuts[1:], np.int64).reshape(-1, 2)
    return Shard(columns[:, 0], columns[:, 1], clean)
