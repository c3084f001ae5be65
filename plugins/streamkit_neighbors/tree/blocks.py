"""How a cover tree lies in memory.

A node is a point, known by its row in the index. It lives in a slot, which is one of the four lanes of a block. A block
holds children of one node, field by field, so that a search tests the four at once. Where a node has more, the last
lane is a passage: it stands at the parent's place, and leads to a block of further children, mostly of lower levels.
To a search, nodes and passages are alike: a place, a block below, and a bound on all that lies there.

In a ball tree that bound is a ball around the place. Low-dimensional points, of at most three coordinates, get a box
tree, whose bounds are boxes.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from streamkit.distances.native import Array, F, aligned, called, compile_by_types, inlined, int64
from streamkit.distances.simd import FOUR_FLOATS, Lanes, load, prefetch
from streamkit_neighbors.space import Space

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
    ("distance", "f8", 96),  # to the parent
]
_NAMES, _FORMATS, _OFFSETS = zip(*_FIELDS, strict=True)
NODE = np.dtype({"names": _NAMES, "formats": _FORMATS, "offsets": _OFFSETS})
"""The records of a block's lanes begin 8 bytes apart, and so interleave. Never assign one as a whole."""

PLACE, LOW, HIGH, AXIS = 8, 12, 16, 12
"""A box tree has no `reach` and `distance`. From these words of a block on, it has each lane's first coordinate, and
the least and the greatest below it. Each further axis follows `AXIS` words later.
"""

EMPTY, PASSAGE, DELETED, SINGLE, SHARED = range(5)
"""A slot's state. A deleted node is a waypoint until its batch ends. A shared one stands for equal points."""

ALL = 0b1111
"""The set of a block's four lanes."""

LINK = np.dtype([("slot", "i4"), ("next", "i4"), ("previous", "i4")])
"""What the tree knows of each row. Equal points form a ring in ascending order, of which only the first has a slot."""

USED, FREE, MARK = range(3)
"""The places in `Tree.head`: the blocks ever used, the first free one or 0, and the last mark."""


class Tree(NamedTuple):
    """The arrays of a cover tree. This class itself is a ball tree."""

    blocks: Array
    """Block 0 holds the root."""
    ups: Array
    """For each block, the slot that leads to it. For a free one, the next free one."""
    points: Array
    """The embedded point of each row."""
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


class BoxTree(Tree):
    """A tree whose bounds are boxes. It is a class of its own, so that its kernels are compiled apart."""

    __slots__ = ()


def empty_tree(space: Space, points: Array, blocks: int) -> Tree:
    """A tree for the rows of `points`, with none of them in it."""
    if callable(space) or points.shape[1] > 3:
        return _empty(Tree, 16, points, blocks)
    return _empty(BoxTree, 48 if points.shape[1] == 3 else 32, points, blocks)  # whole cache lines


def _empty(kind: type[Tree], words: int, points: Array, blocks: int) -> Tree:
    ups, links = np.empty(blocks, np.int32), np.empty(len(points), LINK)
    ups[0] = -1
    return kind(aligned((blocks, words), np.float64), ups, points, links, np.array([1, 0, 0]))


def by_tree(balls: F, boxes: F, *, inline: bool = True) -> F:
    """Makes a step that has one form for each kind of tree. Box trees are never run uncompiled."""

    def step(*arguments: Any) -> Any:
        return balls(*arguments)

    def choose(*given: Any) -> F:
        return boxes if any(getattr(kind, "instance_class", None) is BoxTree for kind in given) else balls

    compile_by_types(step, choose, forceinline=inline)
    return cast("F", step)


def node_at(blocks: Array, slot: int) -> Any:
    return np.ndarray(1, NODE, blocks, int(slot >> 2) * blocks.strides[0] + int(slot & 3) * 8)[0]


def column(blocks: Array, block: int, field: str) -> Lanes:
    """One field of a block's four slots."""
    return np.ndarray(4, NODE, blocks, int(block) * blocks.strides[0], (8,))[field].astype(float)


@inlined
def words_at(blocks: Array, block: int, word: int) -> Lanes:
    """Four consecutive words of a block."""
    return load(blocks, block * blocks.shape[1] + word, 4)


_RECORD = from_dtype(NODE)
type_callable(node_at)(lambda _: lambda blocks, slot: _RECORD)
type_callable(column)(lambda _: lambda blocks, block, field: FOUR_FLOATS if isinstance(field, types.Literal) else None)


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


@lower_builtin(column, types.Array, types.Integer, types.StringLiteral)  # type: ignore[untyped-decorator]
def _column(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    blocks, block = _unpacked(context, builder, signature, arguments)
    field, lanes = signature.args[2].literal_value, context.get_value_type(FOUR_FLOATS)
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
    return load(by_slot, 4 * block, 4)


@inlined
def has_third_axis(tree: Tree) -> bool:
    """Whether a box tree has a third axis. With one coordinate, the second is 0."""
    return bool(tree.blocks.shape[1] > 32)


def _fetch_balls(tree: Tree, block: int) -> None:
    for line in range(2):
        prefetch(tree.blocks, block, 64 * line)


def _fetch_boxes(tree: Tree, block: int) -> None:
    for line in range(4):
        prefetch(tree.blocks, block, 64 * line)
    if has_third_axis(tree):
        for line in range(4, 6):
            prefetch(tree.blocks, block, 64 * line)


fetch = by_tree(_fetch_balls, _fetch_boxes)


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
    """The highest level whose radius is less than a distance, or 0 if that is 0."""
    fraction, exponent = math.frexp(apart)
    return LEVEL_OF_ONE + exponent - 1 - (fraction == 0.5) if apart else 0


def nanoseconds_per_distance(points: Array) -> float:
    """An estimate of the time that a search of the tree spends on each distance, its waits for memory included."""
    width = points.shape[1] if points.ndim > 1 else 1
    return 7 if width <= 3 else 16 + 0.45 * width
