"""The paths that a read request wants of JSON records, as the scanner's trie. It grows as globs meet new names."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamkit.api.formats import MAX_FIELDS, too_many_fields
from streamkit.api.names import enters_array, field_matches, may_match_inside
from streamkit.formats.fields import Path
from streamkit.formats.json import kernels
from streamkit.formats.json.kernels import Trie

_MOST_NODES = 20 * MAX_FIELDS
"""A larger trie is begun anew. A glob such as `t*` adds every name to it, also those that are new in each record."""


class _Members(list[tuple[str, Any]]):
    """An object's members. Unlike a dictionary, it keeps both of two that have the same name."""


class PathTrie:
    """Numbers the paths. A path's name is its steps joined by dots, which is what globs are matched against."""

    def __init__(self, globs: tuple[str, ...]) -> None:
        self._globs = globs
        self._children: dict[tuple[int, str], int] = {}
        self._paths = [""]
        self._size = 1
        (slots, parents, name_ends), (names, wants) = np.zeros((3, 16), np.int32), np.zeros((2, 16), np.uint8)
        self.arrays = Trie(slots, parents, name_ends, names, wants)
        self.arrays.wants[0] = kernels.MEMBERS | (kernels.ANY_MEMBER if globs else 0)
        self.fields: dict[str, int] = {}
        """The names that a glob has matched, with their codes."""
        self.codes = np.full(16, -1, np.int32)
        """Each node's code among `fields`, or -1."""

    @property
    def is_overgrown(self) -> bool:
        return self._size > _MOST_NODES

    def add(self, path: Path, want: int) -> int:
        """Asks the scanner for something at a path, and gives the path's node."""
        node = 0
        for step in path:
            self.arrays.wants[node] |= kernels.MEMBERS | (kernels.ITEMS if step.isdecimal() else 0)
            node = self._child(node, step)
        self.arrays.wants[node] |= want
        return node

    def learn(self, message: bytes) -> bool:
        """Adds the names of a message that a glob must look at. False if it has none, or is not JSON."""
        size = self._size
        try:
            value = json.loads(message.decode("utf-8-sig"), object_pairs_hook=_Members, parse_int=len)
            for record in value if type(value) is list else [value]:
                self._learn(0, record, in_item=False)
        except (ValueError, RecursionError):
            return False
        return self._size > size

    def _learn(self, node: int, value: Any, *, in_item: bool) -> None:
        wants = self.arrays.wants.item(node)
        inner: Iterable[tuple[str, Any]]
        if type(value) is list and wants & kernels.EXPLODE and not in_item:
            for item in value:
                self._learn(node, item, in_item=True)
            return
        if not isinstance(value, list):
            return
        if type(value) is _Members:
            inner, wants_any = value, wants & kernels.ANY_MEMBER
        else:
            inner, wants_any = ((str(index), item) for index, item in enumerate(value)), wants & kernels.ANY_ITEM
        for name, member in inner:
            if wants_any or (node, name) in self._children:
                self._learn(self._child(node, name), member, in_item=in_item)

    def _child(self, parent: int, name: str) -> int:
        if (parent, name) in self._children:
            return self._children[parent, name]
        node, spelt = self._size, name.encode()
        self._make_room(len(spelt))
        self._size += 1
        self._children[parent, name] = node
        self._paths.append(path := f"{self._paths[parent]}.{name}" if parent else name)
        trie, first = self.arrays, self.arrays.name_ends.item(node - 1)
        trie.parents[node], trie.name_ends[node] = parent, first + len(spelt)
        trie.names[first : first + len(spelt)] = np.frombuffer(spelt, np.uint8)
        self._insert(parent, spelt, node)
        for glob in self._globs:
            if may_match_inside(glob, path):
                trie.wants[node] |= kernels.MEMBERS | kernels.ANY_MEMBER
            if enters_array(glob, path):
                trie.wants[node] |= kernels.ITEMS | kernels.ANY_ITEM
            if field_matches(glob, path):
                trie.wants[node] |= kernels.VALUE
                self.codes[node] = self.fields.setdefault(path, len(self.fields))
        if len(self.fields) > 5 * MAX_FIELDS:  # objects match too, and the exact limit on fields is kept later
            raise too_many_fields(path)
        return node

    def _insert(self, parent: int, name: bytes, node: int) -> None:
        slots, slot = self.arrays.slots, kernels.name_hash(parent, name)
        while slots[slot % len(slots)]:
            slot += 1
        slots[slot % len(slots)] = node

    def _make_room(self, name_bytes: int) -> None:
        trie = self.arrays
        if (needed := trie.name_ends.item(self._size - 1) + name_bytes) > len(trie.names):
            self.arrays = trie = trie._replace(names=np.pad(trie.names, (0, needed)))
        if 4 * self._size >= len(trie.slots):
            more = (0, len(trie.slots))
            parents, name_ends, wants = (
                np.pad(trie.parents, more),
                np.pad(trie.name_ends, more),
                np.pad(trie.wants, more),
            )
            self.arrays = Trie(np.zeros(2 * len(trie.slots), np.int32), parents, name_ends, trie.names, wants)
            self.codes = np.pad(self.codes, more, constant_values=-1)
            for (parent, name), node in self._children.items():
                self._insert(parent, name.encode(), node)
