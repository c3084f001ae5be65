"""How a cover tree lies in memory.

A node is a point, known by its row in the index. It lives in a slot, which is one of the four lanes of a block. A block
holds children of one node, field by field, so that a search tests the four at once. Where a node has more, the last
lane is a passage: it stands at the parent's place, and leads to a block of further children, mostly of lower levels.
To a search, nodes and passages are alike: a place, a block below, and a bound on all that lies there.

That bound is a ball around the place. In a narrow tree, of points with at most three coordinates, it is a box.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import lower_builtin, overload, type_callable

from streamkit_neighbors.native import OPTIONS, Array, F, aligned, called, inlined, int64, prefetch
from streamkit_neighbors.space import Space
from streamkit_neighbors.tree.lanes import LANES_TYPE, Lanes, four

with np.errstate(over="ignore"):
    RADII = np.r_[0.0, 2.0 ** np.arange(-1074, 1025)]
"""The radius of each level. Levels are counted from the smallest radius that a float can hold."""
TOP = len(RADII) - 1
"""The root's level. Its radius is infinite, so the root covers whatever comes."""
LEVEL_OF_ONE = int(np.searchsorted(RADII, 1.0))

_FIELDS = [
    ("below", "i4", 0),  # the block of children, or 0
    ("row", "i4", 4),
    ("mark", "i4", 32),  # see `nodes.mark`
    ("level", "i2", 36),  # a passage's is above all that it leads to
    ("state", "i2", 38),
    ("reach", "f8", 64),  # nothing below is farther from this place
    ("gap", "f8", 96),  # to the parent
]
_NAMES, _FORMATS, _OFFSETS = zip(*_FIELDS, strict=True)
NODE = np.dtype({"names": _NAMES, "formats": _FORMATS, "offsets": _OFFSETS})
"""The records of a block's lanes begin 8 bytes apart, and so interleave. Never assign one as a whole."""

PLACE, LOW, HIGH, AXIS = 8, 12, 16, 12
"""A narrow tree has no `reach` and `gap`. From these words of a block on, it has each lane's first coordinate, and the
least and the greatest below it. Each further axis follows `AXIS` words later.
"""

EMPTY, PASSAGE, DELETED, SINGLE, TWINNED = range(5)
"""A slot's state. A deleted node is a waypoint until its batch ends. A twinned one is shared by equal points."""

LINK = np.dtype([("slot", "i4"), ("next", "i4"), ("previous", "i4")])
"""For each row. Equal points form a ring in ascending order, of which only the first has a slot."""

USED, FREE, MARK = range(3)
"""The places in `Tree.head`: the blocks ever used, the first free one or 0, and the last mark."""


class Tree(NamedTuple):
    blocks: Array
    """Block 0 holds the root."""
    ups: Array
    """For each block, the slot that leads to it. For a free one, the next free one."""
    points: Array
    """For each row. They belong to the index."""
    links: Array
    head: Array

    @property
    def nodes(self) -> Array:
        """A view of the blocks in use, with a column for each lane."""
        return np.ndarray((self.head[USED], 4), NODE, self.blocks, 0, self.blocks.strides)

    def emptied(self, points: Array, blocks: int) -> "Tree":
        """A tree of the same kind for the rows of `points`, with none of them in it."""
        return _empty(type(self), self.blocks.shape[1], points, blocks)

    def copy(self) -> "Tree":
        return self._resized(len(self.blocks))._replace(links=self.links.view("i4").copy().view(LINK))

    def with_room(self, changes: int) -> "Tree":
        """The tree, in arrays that are sure to last for this many new or moved nodes."""
        if self.head[MARK] > 2**30:
            self.nodes["mark"] = self.head[MARK] = 0
        needed = int(self.head[USED]) + changes
        return self if needed <= len(self.blocks) else self._resized(needed + needed // 2)

    def _resized(self, blocks: int) -> "Tree":
        used, fresh = self.head[USED], self.emptied(self.points[:0], blocks)
        fresh.blocks[:used], fresh.ups[:used] = self.blocks[:used], self.ups[:used]
        return self._replace(blocks=fresh.blocks, ups=fresh.ups, head=self.head.copy())


class NarrowTree(Tree):
    """A type of its own, so that its kernels are compiled apart."""

    __slots__ = ()


def empty_tree(space: Space, points: Array, blocks: int) -> Tree:
    """A tree for the rows of `points`, with none of them in it."""
    if callable(space) or points.shape[1] > 3:
        return _empty(Tree, 16, points, blocks)
    return _empty(NarrowTree, 48 if points.shape[1] == 3 else 32, points, blocks)  # whole cache lines


def _empty(kind: type[Tree], words: int, points: Array, blocks: int) -> Tree:
    ups, links = np.empty(blocks, np.int32), np.empty(len(points), LINK)
    ups[0] = -1
    return kind(aligned((blocks, words), np.float64), ups, points, links, np.array([1, 0, 0]))


def by_tree(wide: F, narrow: F, *, inline: bool = True) -> F:
    """A step that has one form for each kind of tree. Narrow trees are never run uncompiled."""

    def step(*arguments: Any) -> Any:
        return wide(*arguments)

    def choose(*given: Any) -> F:
        return narrow if any(getattr(kind, "instance_class", None) is NarrowTree for kind in given) else wide

    overload(step, jit_options={**OPTIONS, "no_cpython_wrapper": True, "forceinline": inline}, strict=False)(choose)
    return cast("F", step)


def node_at(blocks: Array, slot: int) -> Any:
    return np.ndarray(1, NODE, blocks, int(slot >> 2) * blocks.strides[0] + int(slot & 3) * 8)[0]


def column(blocks: Array, block: int, field: str) -> Lanes:
    """One field of a block's four slots."""
    return np.ndarray(4, NODE, blocks, int(block) * blocks.strides[0], (8,))[field].astype(float)


def words_at(blocks: Array, block: int, word: int) -> Lanes:
    return blocks[block, word : word + 4]


_RECORD = from_dtype(NODE)
type_callable(node_at)(lambda _: lambda blocks, slot: _RECORD)
type_callable(column)(lambda _: lambda blocks, block, field: LANES_TYPE if isinstance(field, types.Literal) else None)
type_callable(words_at)(lambda _: lambda blocks, block, word: LANES_TYPE)


def _word(builder: Any, blocks: Any, block: Any, word: Any, kind: Any) -> Any:
    start = builder.bitcast(blocks.data, cgutils.voidptr_t)
    offset = builder.add(builder.mul(block, builder.extract_value(blocks.strides, 0)), builder.shl(word, word.type(3)))
    return builder.bitcast(builder.gep(start, [offset]), kind)


def _unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The array, and the numbers that follow it as 64-bit ones."""
    given = zip(arguments, signature.args, strict=True)
    numbers = [context.cast(builder, it, kind, types.int64) for it, kind in given if isinstance(kind, types.Integer)]
    return [context.make_array(signature.args[0])(context, builder, arguments[0]), *numbers]


@lower_builtin(node_at, types.Array, types.Integer)  # type: ignore[untyped-decorator]
def _node_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    blocks, slot = _unpacked(context, builder, signature, arguments)
    block, lane = builder.ashr(slot, slot.type(2)), builder.and_(slot, slot.type(3))
    return _word(builder, blocks, block, lane, context.get_value_type(_RECORD))


@lower_builtin(words_at, types.Array, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _words_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    blocks, block, word = _unpacked(context, builder, signature, arguments)
    return builder.load(_word(builder, blocks, block, word, context.get_value_type(LANES_TYPE).as_pointer()), align=8)


@lower_builtin(column, types.Array, types.Integer, types.StringLiteral)  # type: ignore[untyped-decorator]
def _column(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    blocks, block = _unpacked(context, builder, signature, arguments)
    field, lanes = signature.args[2].literal_value, context.get_value_type(LANES_TYPE)
    (word, byte), size = divmod(_RECORD.offset(field), 8), NODE[field].itemsize
    items = ir.VectorType(context.get_value_type(_RECORD.typeof(field)), 32 // size)
    found = builder.load(_word(builder, blocks, block, block.type(word), items.as_pointer()), align=8)
    if items == lanes:
        return found
    wanted = ir.VectorType(ir.IntType(32), 4)([(8 * lane + byte) // size for lane in range(4)])
    return builder.sitofp(builder.shuffle_vector(found, found, wanted), lanes)


@inlined
def of_block(by_slot: Array, block: int) -> Lanes:
    """A block's part of an array that has an item for each slot."""
    at, one = np.uint64(4 * block), np.uint64(1)
    return four(by_slot[at], by_slot[at + one], by_slot[at + one + one], by_slot[at + one + one + one])


@inlined
def is_deep(tree: Tree) -> bool:
    """Whether a narrow tree has a third axis. With one coordinate, the second is 0."""
    return bool(tree.blocks.shape[1] > 32)


def _fetch_wide(tree: Tree, block: int) -> None:
    for line in range(2):
        prefetch(tree.blocks, block, 64 * line)


def _fetch_narrow(tree: Tree, block: int) -> None:
    for line in range(4):
        prefetch(tree.blocks, block, 64 * line)
    if is_deep(tree):
        for line in range(4, 6):
            prefetch(tree.blocks, block, 64 * line)


fetch = by_tree(_fetch_wide, _fetch_narrow)


@inlined
def slot_of(tree: Tree, row: int) -> int:
    return int64(tree.links[np.uint64(row)]["slot"])


@inlined
def node_of(tree: Tree, row: int) -> Any:
    return node_at(tree.blocks, slot_of(tree, row))


@inlined
def up_from(tree: Tree, block: int) -> int:
    return int64(tree.ups[np.uint64(block)])


@called
def level_below(apart: float) -> int:
    """The highest level whose radius is less than a positive gap."""
    fraction, exponent = math.frexp(apart)
    return LEVEL_OF_ONE + exponent - 1 - (fraction == 0.5)


def nanoseconds_per_gap(points: Array) -> float:
    """An estimate for a search of the tree, its waits for memory included."""
    width = points.shape[1] if points.ndim > 1 else 1
    return 7 if width <= 3 else 16 + 0.45 * width
