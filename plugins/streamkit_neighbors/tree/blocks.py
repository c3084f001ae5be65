"""How a cover tree lies in memory.

A node is a point, known by its row in the index. It lives in a slot, which is one of the four lanes of a block. A block
holds children of one node, field by field, so that a search tests the four at once. Where a node has more, the last
lane is a passage: it stands at the parent's place, and leads to a block of further children, mostly of lower levels.
To a search, nodes and passages are alike: a place, a reach, and a block below.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from streamkit_neighbors.native import Array, aligned, called, inlined, int64, prefetch
from streamkit_neighbors.tree.lanes import LANES_TYPE, Lanes, four, vector

BASE = 2.0
with np.errstate(over="ignore", under="ignore"):
    RADII = np.unique([0.0, *BASE ** np.arange(-750 // math.log(BASE), 712 // math.log(BASE)), math.inf])
"""The radius of each level. Levels are counted from the smallest radius that a float can hold."""
TOP = len(RADII) - 1
"""The root's level. Its radius is infinite, so the root covers whatever comes."""
_LEVEL_OF_ONE = int(np.searchsorted(RADII, 1.0))
_LEVELS_PER_LOG = 1 / math.log(BASE)

_BLOCK_BYTES, _LANE_BYTES = 192, 8
_FIELDS = [
    ("x", "f8", 0),  # the coordinates, if there are at most three
    ("y", "f8", 32),
    ("z", "f8", 64),
    ("reach", "f8", 96),  # nothing below is farther from this place
    ("below", "i4", 128),  # the block of children, or 0
    ("row", "i4", 132),
    ("mark", "i4", 160),  # see `nodes.mark`
    ("level", "i2", 164),  # a passage's is above all that it leads to
    ("state", "i2", 166),
]
_NAMES, _FORMATS, _OFFSETS = zip(*_FIELDS, strict=True)
NODE = np.dtype({"names": _NAMES, "formats": _FORMATS, "offsets": _OFFSETS})
"""The records of a block's lanes begin 8 bytes apart, and so interleave. Never assign one as a whole."""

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
    gaps: Array
    """For each slot, to the parent."""
    points: Array
    """For each row. They belong to the index."""
    links: Array
    head: Array

    @property
    def nodes(self) -> Array:
        """A view of the blocks in use, with a column for each lane."""
        return np.ndarray((self.head[USED], 4), NODE, self.blocks, 0, (_BLOCK_BYTES, _LANE_BYTES))

    def copy(self) -> "Tree":
        return self._resized(len(self.blocks))._replace(links=self.links.view("i4").copy().view(LINK))

    def with_room(self, changes: int) -> "Tree":
        """The tree, in arrays that are sure to last for this many new or moved nodes."""
        if self.head[MARK] > 2**30:
            self.nodes["mark"] = self.head[MARK] = 0
        needed = int(self.head[USED]) + changes
        return self if needed <= len(self.blocks) else self._resized(needed + needed // 2)

    def _resized(self, blocks: int) -> "Tree":
        used, fresh = self.head[USED], _new_arrays(blocks)
        for target, source, length in zip(fresh, self, (used, used, 4 * used), strict=False):
            target[:length] = source[:length]
        return Tree(*fresh, self.points, self.links, self.head.copy())


def empty_tree(points: Array, blocks: int) -> Tree:
    """A tree for the rows of `points`, with none of them in it."""
    tree = Tree(*_new_arrays(blocks), points, np.empty(len(points), LINK), np.array([1, 0, 0]))
    tree.ups[0], tree.gaps[:4] = -1, 0
    return tree


def _new_arrays(blocks: int) -> tuple[Array, Array, Array]:
    return aligned((blocks, _BLOCK_BYTES // 8), np.int64), np.empty(blocks, np.int32), np.empty(4 * blocks)


def node_at(blocks: Array, slot: int) -> Any:
    return np.ndarray(1, NODE, blocks, int(slot >> 2) * _BLOCK_BYTES + int(slot & 3) * _LANE_BYTES)[0]


def column(blocks: Array, block: int, field: str) -> Lanes:
    """One field of a block's four slots."""
    return np.ndarray(4, NODE, blocks, int(block) * _BLOCK_BYTES, (_LANE_BYTES,))[field].astype(float)


_RECORD = from_dtype(NODE)
type_callable(node_at)(lambda _: lambda blocks, slot: _RECORD)
type_callable(column)(lambda _: lambda blocks, block, field: LANES_TYPE if isinstance(field, types.Literal) else None)


def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address of block 0, and the second argument."""
    blocks = context.make_array(signature.args[0])(context, builder, arguments[0])
    number = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.bitcast(blocks.data, cgutils.voidptr_t), number


@lower_builtin(node_at, types.Array, types.Integer)  # type: ignore[untyped-decorator]
def _node_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start, slot = _start(context, builder, signature, arguments)
    block = builder.gep(start, [builder.mul(builder.ashr(slot, slot.type(2)), slot.type(_BLOCK_BYTES))])
    lane = builder.gep(block, [builder.mul(builder.and_(slot, slot.type(3)), slot.type(_LANE_BYTES))])
    return builder.bitcast(lane, context.get_value_type(_RECORD))


@lower_builtin(column, types.Array, types.Integer, types.StringLiteral)  # type: ignore[untyped-decorator]
def _column(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start, number = _start(context, builder, signature, arguments)
    block, field = builder.gep(start, [builder.mul(number, number.type(_BLOCK_BYTES))]), signature.args[2].literal_value
    kind, values = _RECORD.typeof(field), []
    for lane in range(4):
        place = builder.gep(block, [number.type(_RECORD.offset(field) + lane * _LANE_BYTES)])
        values.append(builder.load(builder.bitcast(place, context.get_value_type(kind).as_pointer())))
    return vector(builder, values)


@inlined
def of_block(by_slot: Array, block: int) -> Lanes:
    """A block's part of an array that has an item for each slot."""
    at, one = np.uint64(4 * block), np.uint64(1)
    return four(by_slot[at], by_slot[at + one], by_slot[at + one + one], by_slot[at + one + one + one])


@inlined
def fetch(tree: Tree, block: int) -> None:
    for line in range(_BLOCK_BYTES // 64):
        prefetch(tree.blocks, block, 64 * line)


@inlined
def slot_of(tree: Tree, row: int) -> int:
    return int64(tree.links[np.uint64(row)]["slot"])


@inlined
def node_of(tree: Tree, row: int) -> Any:
    return node_at(tree.blocks, slot_of(tree, row))


@called
def level_below(apart: float) -> int:
    """The highest level whose radius is less than a positive gap."""
    level = max(0, min(TOP - 1, _LEVEL_OF_ONE + math.floor(math.log(apart) * _LEVELS_PER_LOG)))
    while RADII[level] >= apart:
        level -= 1
    while RADII[level + 1] < apart:
        level += 1
    return level


def nanoseconds_per_gap(points: Array) -> float:
    """An estimate for a search of the tree, its waits for memory included."""
    width = points.shape[1] if points.ndim > 1 else 1
    return 7 if width <= 3 else 16 + 0.45 * width
