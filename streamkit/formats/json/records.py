"""Lines or messages of JSON in, and a table of the wanted fields out. One that is broken costs only itself."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import Malformed, ReadRequest, Table
from streamkit.formats.arrow import Array, Int64s, content, offsets_of, undecodable
from streamkit.formats.cells import as_json
from streamkit.formats.json import kernels
from streamkit.formats.json.columns import Values
from streamkit.formats.json.kernels import COUNT, END, START, Tape
from streamkit.formats.json.paths import first_record, lists_in, names_in, paths_of, spelt_in
from streamkit.formats.json.tape import TapeRecords
from streamkit.formats.json.trie import PathTrie
from streamkit.formats.limits import MAX_RECORD, TOO_DEEP, TOO_LONG, not_text, shown

_CAUSES = {kernels.BROKEN: "the record is not valid JSON", kernels.TOO_DEEP: TOO_DEEP}


class JsonRecords:
    """Decodes one split's lines or messages, each of which holds an object or an array of objects.

    `spellings` is what an earlier instance had learned, and `blank` the cause for which a blank one is malformed.
    """

    def __init__(
        self, request: ReadRequest, spellings: dict[str, list[str]] | None = None, blank: str | None = None
    ) -> None:
        self._request = request
        self._causes = _CAUSES | ({kernels.BLANK: blank} if blank else {})
        self.unseen = {*request.fields, *filter(None, [request.explode])}
        """The fields that no record has had."""
        self.names: dict[str, None] = {}
        """Some of the fields that records have had."""
        self.wrapper: str | None = None
        """A field that holds a list of objects, as where a web API wraps its records."""
        self.spellings = spellings
        """The fields that the first record spelt in another case, and how. `None` until there was a record."""
        self.is_hollow = True
        """Whether there was no record yet, as where every exploded array is empty."""
        self._density = 1.0
        """The wanted values for each byte of the last scan. A tape for the worst case would be costly to allocate."""
        self._build_trie()

    def table(self, messages: Array, lines: Int64s) -> Table:
        """The records in `messages`, a binary array without nulls. `lines` has the line or offset of each message."""
        if self._trie.is_overgrown:
            self._build_trie()
        messages, lines, malformed = self._readable(messages, lines)
        data = np.frombuffer(content(messages), np.uint8)
        data.flags.writeable = False  # The kernels are then compiled for only one type of array.
        offsets = offsets_of(messages) - offsets_of(messages)[0] if len(messages) else np.zeros(1, np.int32)
        tape = self._scan(data, offsets)
        if self.unseen and self._look_at(data, tape):
            tape = self._scan(data, offsets)
        found = TapeRecords(tape, whole=self._request.whole)

        def refuse(message: int, cause: str, start: int, end: int) -> None:
            malformed.append(Malformed(lines.item(message), cause, shown(data[start:end].tobytes())))

        for message in np.flatnonzero(tape.outcomes).tolist():
            if cause := self._causes.get(tape.outcomes.item(message)):
                refuse(message, cause, offsets[message], offsets[message + 1])
        for message, cause, span in found.faults():
            refuse(message, cause, *(span or offsets[message : message + 2]))
        values, trie, cells = Values(data, tape), self._trie, None
        if self._request.globs:
            cells = values.cells(*found.in_row_order(), trie.codes, trie.arrays.wants, list(trie.fields))
        if self._request.explode and (found.counts >= 0).any():
            self.unseen.discard(self._request.explode)
        self.is_hollow &= not len(found.messages)
        indexes = found.indexes() if found.several or self._request.explode else None
        texts = self._texts(messages, values, found)
        malformed.sort(key=lambda each: each.line)
        return Table(self._columns(values, found), lines[found.messages], texts, malformed, None, indexes, cells)

    def _build_trie(self) -> None:
        request, self._trie = self._request, PathTrie(self._request.globs)
        self._nodes: dict[str, list[int]] = {}
        """The places where each named field may be, of which the first that has a value counts."""
        for field in request.fields:
            paths = [*paths_of(field), *filter(None, [tuple((self.spellings or {}).get(field, ()))])]
            self._nodes[field] = [self._trie.add(path, kernels.VALUE) for path in paths]
        for path in paths_of(request.explode) if request.explode else ():
            self._trie.add(path, kernels.EXPLODE)

    def _readable(self, messages: Array, lines: Int64s) -> tuple[Array, Int64s, list[Malformed]]:
        faults = dict.fromkeys(undecodable(messages).tolist(), not_text(self._request.encoding))
        if content(messages).size > MAX_RECORD:
            faults |= dict.fromkeys(np.flatnonzero(np.diff(offsets_of(messages)) > MAX_RECORD).tolist(), TOO_LONG)
        if not faults:
            return messages, lines, []
        malformed = [Malformed(lines.item(i), c, shown(messages[i].as_py())) for i, c in faults.items()]
        kept = np.delete(np.arange(len(messages)), list(faults))
        return messages.take(kept), lines[kept], malformed

    def _scan(self, data: kernels.Bytes, offsets: kernels.Int32s) -> Tape:
        """Scans onto a tape that is sized by the last one, and if that is too short, onto one that fits any text."""
        count, most = len(offsets) - 1, len(data) // 2 + kernels.SPARE_ENTRIES
        longest = int(np.diff(offsets).max(initial=0))
        room = min(most, int(1.25 * self._density * len(data)) + longest // 2 + kernels.SPARE_ENTRIES)
        owners, items, nodes, starts, ends = np.empty((5, room), np.int32)
        most_objects = most + count if self._request.explode or (data == ord("[")).any() else count
        tape = Tape(
            owners,
            items,
            nodes,
            np.empty(room, np.uint8),
            starts,
            ends,
            np.empty(room, np.int64),
            np.empty((6, most_objects), np.int32),
            np.empty((2, most if self._request.explode else 0), np.int32),
            np.zeros(count, np.uint8),
            np.zeros(4, np.int64),
        )
        tape.kinds[-1] = kernels.ABSENT
        stack, scratch = np.empty((kernels.MAX_DEPTH + 2, 4), np.int64), np.empty(longest + 10, np.uint8)
        while True:
            kernels.scan(data, offsets, self._trie.arrays, tape, stack, scratch)
            if (at := tape.counts.item(0)) == count:
                self._density = tape.counts.item(1) / max(1, len(data))
                return tape
            if tape.outcomes[at] != kernels.UNKNOWN_NAME:
                self._density = 1.0
                return self._scan(data, offsets)
            if not self._trie.learn(data[offsets[at] : offsets[at + 1]].tobytes()):
                tape.outcomes[at], tape.counts[0] = kernels.BROKEN, at + 1

    def _look_at(self, data: kernels.Bytes, tape: Tape) -> bool:
        """Notes the first records' names, for the message on an absent field. True if a field is spelt otherwise."""
        if self.spellings is not None and len(self.names) >= 1000:
            return False
        objects = tape.objects[:, : tape.counts[2]]
        respelt = False
        for at in np.flatnonzero(objects[COUNT] != kernels.NO_OBJECT)[: 1 if self.spellings is None else 4].tolist():
            text = data[objects[START, at] : objects[END, at]].tobytes()
            record = first_record(json.loads(text, parse_int=len, parse_float=len), self._request.explode)
            self.names |= dict.fromkeys(names_in(record))
            self.wrapper = self.wrapper or next(lists_in(record), None)
            if self.spellings is None:
                spelt = {f: next(filter(None, (spelt_in(record, p) for p in paths_of(f))), None) for f in self._nodes}
                self.spellings = {f: list(path) for f, path in spelt.items() if path and path not in paths_of(f)}
                respelt = bool(self.spellings)
        if respelt:
            self._build_trie()
        return respelt

    def _columns(self, values: Values, found: TapeRecords) -> dict[str, Array]:
        by_node = found.by_node([node for nodes in self._nodes.values() for node in nodes], len(self._trie.codes))
        columns = {}
        for field, nodes in self._nodes.items():
            candidates = [by_node[node] for node in nodes if node in by_node]
            entries = candidates[0] if candidates else np.full(len(found.messages), -1)
            for others in candidates[1:]:
                entries = np.where(found.tape.kinds[entries] > kernels.NULL, entries, others)
            if candidates:
                self.unseen.discard(field)
            columns[field] = values.column(entries, spelt=field in self._request.texts)
        return columns

    def _texts(self, messages: Array, values: Values, found: TapeRecords) -> Array:
        if self._request.whole:
            pieces = values.texts(*found.whole_spans())
            offsets = pa.py_buffer(offsets_of(pieces)[::3].copy())
            texts = pa.Array.from_buffers(pa.string(), len(found.messages), [None, offsets, pieces.buffers()[2]])
            return as_json(pc.replace_substring(pc.replace_substring(texts, "\n", " "), "\r", " "))
        if found.several:
            return values.texts(*found.spans()).view(pa.binary())
        return messages if len(found.messages) == len(messages) else messages.take(found.messages)
