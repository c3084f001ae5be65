"""The records of one batch that are rejected, and by whom."""

from collections import defaultdict

import numpy as np

from streamkit.batch import Batch, Indexes, Line, Reason, rejection

CLOSED = "its window has closed; a longer lateness would wait for it"


class Verdicts:
    def __init__(self, summaries: int) -> None:
        self._summaries = summaries
        self._found: defaultdict[int, list[tuple[str | None, Reason, str]]] = defaultdict(list)

    def add(self, summary: str | None, reason: Reason, cause: str, rows: Indexes) -> None:
        """Each summary judges a row at most once. `None` speaks for all."""
        for row in rows.tolist():
            self._found[row].append((summary, reason, cause))

    def lines(self, batch: Batch) -> list[Line]:
        """The batch's own rejections and these. A record that every summary rejects is written once."""
        rows = sorted(self._found)
        lines = list(batch.rejected)
        for row, (source, text) in zip(rows, batch.describe(np.array(rows)) if rows else [], strict=True):
            verdicts = self._found[row]
            _, reason, cause = verdicts[0]
            if len(verdicts) == self._summaries and (self._summaries > 1 or cause == CLOSED):
                verdicts = [(None, reason, "; ".join(dict.fromkeys(cause for _, _, cause in verdicts)))]
            lines += [rejection(reason, cause, source, text, summary) for summary, reason, cause in verdicts]
        lines.sort(key=_place)
        return lines


def _place(line: Line) -> tuple[str, int, int]:
    source = line["source"]
    return source.get("file", ""), source.get("partition", 0), source.get("line", source.get("offset", 0))
