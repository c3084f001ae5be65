"""The rules of live time that go record by record, so that batch sizes cannot show in the outcome."""

import heapq

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit.engine.windows import NEVER

Integers = NDArray[np.int64]

KEY, CLOCK, HEARD, PARTITION, FRESH = range(5)
"""The columns of a table of runs."""


@kernel
def trace_keys(
    codes: Integers,
    moves: Integers,
    stamps: Integers,
    partitions: Integers,
    known: Integers,
    silence: Integers,
    idle: int,
) -> tuple[Integers, Integers, Integers]:
    """Cuts each key's records into runs, between which the key fell silent and is forgotten.

    `moves` is how far each record may move its key's clock. `known` is a table of runs with a row for each key, in
    which `FRESH` marks keys not seen before. `silence` holds each partition's own time, which `stamps` move on.
    Returns each record's run, the clock of its key before it, and the table of runs as they end.
    """
    runs = np.empty((len(codes), 5), np.int64)
    current = np.full(len(known), -1)
    run_of, before = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64)
    count = 0
    for i in range(len(codes)):
        key, partition = codes[i], partitions[i]
        silence[partition] = max(silence[partition], stamps[i])
        run = current[key]
        table, row = (known, key) if run < 0 else (runs, run)
        fresh = (run < 0 and known[key, FRESH] == 1) or silence[table[row, PARTITION]] - table[row, HEARD] >= idle
        if run < 0 or fresh:
            run = current[key] = count
            count += 1
            runs[run, KEY], runs[run, FRESH] = key, fresh
            runs[run, CLOCK] = NEVER if fresh else known[key, CLOCK]
        run_of[i], before[i] = run, runs[run, CLOCK]
        runs[run, CLOCK] = max(runs[run, CLOCK], moves[i])
        runs[run, HEARD], runs[run, PARTITION] = silence[partition], partition
    return run_of, before, runs[:count]


@kernel
def reorder(
    times: Integers, missing: NDArray[np.bool_], held: int, watermarks: Integers, final: int, newest: int
) -> tuple[Integers, int, Integers]:
    """Lets each record go once the watermark reaches it, oldest first.

    The first `held` records are waiting, sorted. `watermarks` has the watermark before each of the others, `final` is
    the one after them all, and `newest` the time of the last record let go. Returns the records that are not late,
    with those let go first; how many were let go; and the late ones.
    """
    waiting = [(times[i], i) for i in range(held)]
    order, late = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    released = refused = 0
    for i in range(held, len(times)):
        while waiting and waiting[0][0] <= watermarks[i - held]:
            time, first = heapq.heappop(waiting)
            order[released] = first
            released += 1
            newest = newest if missing[first] else time
        if times[i] < newest and not missing[i]:
            late[refused] = i
            refused += 1
        else:
            heapq.heappush(waiting, (times[i], i))
    kept = released
    while waiting:
        time, first = heapq.heappop(waiting)
        order[kept] = first
        kept += 1
        if time <= final:
            released = kept
    return order[:kept], released, late[:refused]
