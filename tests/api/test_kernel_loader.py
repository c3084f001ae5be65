"""Kernels that run from saved object code, in processes that never import numba."""

import json
import os
import shutil
import subprocess
import sys

import pytest

KERNELS = """
from typing import NamedTuple
import math
import numpy as np
from streamkit.api import kernel

class Extremes(NamedTuple):
    low: float
    high: float

class Negative(ValueError):
    pass

@kernel(inline="always")
def wave(x):
    return math.sin(x)

@kernel
def first(values):
    return values[0], values[1]

@kernel
def waves(rows, limits):
    out = np.empty(len(rows))
    for i in range(len(rows)):
        if rows[i].x < 0:
            raise Negative("below zero")
        if rows[i].x > 9:
            raise ValueError("too large at", i)
        out[i] = wave(rows[i].x)
    return out, Extremes(limits.low - 1, limits.high + 1)

def double(x):
    return 2 * x

quick_double = kernel(double)

@kernel
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)
"""
PRELUDE = """
import json, sys
import numpy as np
from mine import *
def show(*values): print(json.dumps([*values, "numba" in sys.modules], default=lambda array: array.tolist()))
def rows(*x): return np.array([(1, each) for each in x], [("n", "i1"), ("x", "f8")])
"""
SIMPLE = "show(first(np.arange(4)))"
EVERYTHING = """
try:
    waves(rows(1, -1), Extremes(0.0, 1.0))
except Negative as error:
    raised = error.args
out, limits = waves(rows(0, 1), Extremes(0.0, 1.0))
grid = np.arange(4)
show(raised, out, limits._asdict(), [first(each) for each in (grid, grid[::2], grid / 2, (5, 6))])
"""


def run(folder, program, **variables):
    command = [sys.executable, "-c", PRELUDE + program]
    return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | variables))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("kernels")).joinpath("mine.py").write_text(KERNELS)
    return folder, run(folder, EVERYTHING)


@pytest.fixture
def warm(compiled, tmp_path):
    return shutil.copytree(compiled[0], tmp_path / "copy")


def test_saved_code_gives_the_results_and_errors_of_numba_without_importing_it(compiled):
    folder, (*with_numba, imported) = compiled
    assert imported and with_numba == [
        ["below zero"],
        [0, pytest.approx(0.8414709848)],
        {"low": -1, "high": 2},
        [[0, 1], [0, 2], [0, 0.5], [5, 6]],
    ]
    assert run(folder, EVERYTHING) == [*with_numba, False]


def test_an_error_can_hold_values_of_the_run(warm):
    program = "try: waves(rows(1, 10), Extremes(0.0, 1.0))\nexcept ValueError as error: show(*error.args)"
    assert run(warm, program)[:2] == ["too large at", 1]


def test_numba_still_works_when_it_is_imported_afterwards(warm):
    program = """
out, _ = waves(rows(0, 0), Extremes(0.0, 1.0))
import numba
assert numba._helperlib and numba.core.runtime._nrt_python
show(numba.njit(lambda values: first(values))(out), first(values=out), first([3, 4]), out)
"""
    assert run(warm, program) == [[0, 0], [0, 0], [3, 4], [0, 0], True]


def test_code_that_cannot_be_linked_without_numba_is_left_to_it(warm):
    assert [run(warm, "show(factorial(5))")[0] for _ in range(2)] == [120, 120]


@pytest.mark.parametrize(
    "change",
    [
        "from llvmlite import binding; binding.get_host_cpu_name = lambda: 'generic'",
        "import llvmlite; llvmlite.__version__ += '.1'",
        "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'",
    ],
)
def test_code_for_another_processor_or_compiler_is_not_run(warm, change):
    assert run(warm, f"{change}\n{SIMPLE}") == [[0, 1], True]


def test_code_for_any_processor_runs_on_another_one_as_in_the_image(warm):
    image = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    elsewhere = "from llvmlite import binding; binding.get_host_cpu_name = lambda: 'other'\n"
    assert [run(warm, start + SIMPLE, **image) for start in ("", elsewhere)] == [[[0, 1], True], [[0, 1], False]]


def test_code_from_other_sources_is_not_run(warm):
    (warm / "mine.py").write_text(KERNELS.replace("values[0], values[1]", "values[2], values[3] "))
    assert run(warm, SIMPLE) == [[2, 3], True]


def test_damaged_code_is_replaced(warm):
    for file in warm.glob("__pycache__/mine.first-*.nbc"):
        if ".py3" not in file.name:  # Those are numba's own.
            file.write_bytes((content := file.read_bytes())[:500] + bytes(500) + content[1000:])
    assert [run(warm, SIMPLE) for _ in range(2)] == [[[0, 1], True], [[0, 1], False]]


def test_a_kernel_can_be_typed_at_a_prompt(warm):
    assert run(warm, "show(kernel(lambda x: x + 1)(1))") == [2, True]


def test_a_module_that_is_edited_and_reloaded_runs_its_new_code(warm):
    program = """
import importlib, pathlib, mine
file = pathlib.Path(mine.__file__)
file.write_text(file.read_text().replace("values[0], values[1]", "values[2], values[3] "))
importlib.reload(mine)
show(mine.first(np.arange(4)), first(np.arange(4.0)), mine.first(np.arange(4.0)))
"""
    assert run(warm, program)[:3] == [[2, 3], [0, 1], [2, 3]]


def test_a_kernel_can_be_sent_to_another_process(compiled):
    program = "import pickle; a, b = pickle.loads(pickle.dumps((first, quick_double))); show(a is first, b(4))"
    assert run(compiled[0], program)[:2] == [True, 8]
