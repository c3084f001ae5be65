"""The JSON scanner against Python's own parser."""

import json
import math

import numpy as np
import pyarrow as pa

from streamkit.api import ReadRequest
from streamkit.formats.cells import JSON
from streamkit.formats.json.messages import JsonMessages
from tests.formats.reading import mutated

NAMES = ["a", "b", "é", "😀", "", "a b", 'q"', "0"]
SCALARS = [None, True, False, 0, -7, 2**63 - 1, -(2**63), 10**30, 0.1, -0.0, 1e-320, 1e22, 1e23, "", "x", "\\\n😀\0"]
PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:\\-.e0 \n'),
    b"\\ud800",
    b"\\u00",
    b"true",
    b"NaN",
    b"-Infinity",
    b"1e999",
]


def value_from(rng, depth=0):
    choice = rng.integers(5 if depth < 3 else 3)
    if choice < 2:
        return SCALARS[rng.integers(len(SCALARS))]
    if choice == 2:
        return round(float(rng.normal() * 10.0 ** rng.integers(-8, 12)), int(rng.integers(20)))
    return [value_from(rng, depth + 1) for _ in range(rng.integers(3))] if choice == 3 else object_from(rng, depth + 1)


def object_from(rng, depth=0):
    return {NAMES[i]: value_from(rng, depth) for i in rng.permutation(len(NAMES))[: rng.integers(5)]}


def decoded(messages, **request):
    table = JsonMessages(ReadRequest("topic", **request)).table(
        pa.array(messages, pa.binary()), np.arange(len(messages))
    )
    return table, {name: values_of(cells) for name, cells in table.columns.items()}


def values_of(cells):
    return [text and json.loads(text) for text in cells.to_pylist()] if cells.type == JSON else cells.to_pylist()


def oracle(message):
    try:
        value = json.loads(
            message.decode(),
            object_pairs_hook=lambda pairs: (json.dumps(pairs, ensure_ascii=False).encode(), dict(pairs))[1],
        )
    except ValueError:  # which includes half a surrogate pair
        return None
    return value if isinstance(value, dict) else None


def test_it_accepts_and_reads_what_python_does(rng):
    texts = [json.dumps(object_from(rng), ensure_ascii=bool(i % 2), indent=i % 3 or None).encode() for i in range(3000)]
    messages = [mutated(rng, text, PIECES, 2) if i % 2 else text for i, text in enumerate(texts)]
    messages = [message for message in messages if not message.lstrip().startswith(b"[")]
    wanted = {i: record for i, message in enumerate(messages) if (record := oracle(message)) is not None}
    assert 0.5 < len(wanted) / len(messages) < 0.9
    table, columns = decoded(messages, fields=tuple(NAMES[:4]))
    assert table.lines.tolist() == list(wanted)
    assert [bad.line for bad in table.malformed] == [i for i in range(len(messages)) if i not in wanted]
    for name, values in columns.items():
        assert repr(values) == repr([record.get(name) for record in wanted.values()])


def test_a_value_is_the_same_in_a_column_of_its_own_kind(rng):
    for value in [*SCALARS, [], [1, 2.5e-9], [1, None], *(value_from(rng, 3) for _ in range(200))]:
        assert decoded([json.dumps({"a": value}).encode(), b"{}"], fields=("a",))[1]["a"] == [value, None]


def test_floats_are_rounded_correctly(rng):
    texts = [
        f"{rng.integers(10 ** rng.integers(1, 9))}.{rng.integers(10 ** rng.integers(1, 13))}e{rng.integers(-30, 5)}"
        for _ in range(5000)
    ]
    table, columns = decoded([b'{"a":-%s}' % text.encode() for text in texts], fields=("a",))
    assert table.columns["a"].type == pa.float64() and columns["a"] == [-float(text) for text in texts]


def leaves(value, name=""):
    for member, inner in value.items():
        if isinstance(inner, dict):
            yield from leaves(inner, f"{name}{member}.")
        elif inner is not None:
            yield name + member, inner


def test_a_glob_gives_every_leaf_of_every_item(rng):
    records = [{"o": value_from(rng), "r": [object_from(rng) for _ in range(rng.integers(4))]} for _ in range(300)]
    table, _ = decoded(
        [json.dumps(record).encode() for record in records], fields=(), globs=("*",), explode="r", whole=True
    )
    flat = [(i, j, record | {"r": item}) for i, record in enumerate(records) for j, item in enumerate(record["r"])]
    assert list(zip(table.lines.tolist(), table.indexes.tolist(), values_of(table.texts), strict=True)) == flat
    cells, others = table.cells, iter(values_of(table.cells.others))
    values = [next(others) if math.isnan(number) else number for number in cells.numbers.tolist()]
    found = [(row, cells.names[code], value) for row, code, value in zip(cells.rows, cells.fields, values, strict=True)]
    assert found == [(row, *leaf) for row, (_, _, record) in enumerate(flat) for leaf in leaves(record)]


def test_dense_messages_after_sparse_ones_are_read_whole():
    reader, repeated = JsonMessages(ReadRequest("topic", ("a",))), b'{"a":0,"a":1,"a":%d}'
    for messages, values in (
        ([b'{"b": "padding"}'] * 50, [None] * 50),
        ([repeated % i for i in range(999)], range(999)),
    ):
        table = reader.table(pa.array(messages, pa.binary()), np.arange(len(messages)))
        assert (table.columns["a"].to_pylist(), table.malformed) == (list(values), [])
