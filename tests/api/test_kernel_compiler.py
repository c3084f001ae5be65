"""Kernels are compiled into their callers, and still do all that numba's own functions do."""

import gc

import numba
import numpy as np
import pytest

from streamkit.api import kernel

uncached = kernel(cache=False)


@uncached
def checked(x):
    if x < 0:
        raise ValueError("negative", x)
    print("checked", x)
    return x


def test_a_callee_can_raise_and_print_and_python_can_call_it_too(capsys):
    twice = uncached(lambda x: 2 * checked(x))
    assert twice(4) == 8
    with pytest.raises(ValueError, match="'negative', -1"):
        twice(-1)
    assert not checked.signatures
    assert checked(5) == 5
    assert capsys.readouterr().out == "checked 4\nchecked 5\n"
    assert gc.isenabled()


@uncached
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@uncached
def is_even(n):
    return True if n == 0 else is_odd(n - 1)


@uncached
def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def test_kernels_can_be_recursive():
    assert uncached(lambda n: (factorial(n), is_odd(n)))(5) == (120, True)
    assert (factorial(4), is_even(7), is_odd(7)) == (24, False, True)


def test_a_callee_gets_the_constant_that_it_needs():
    item = uncached(lambda mixed, index: mixed[index])
    assert uncached(lambda mixed: (item(mixed, 1), item(mixed, 0)))((3, 0.5)) == (0.5, 3)


def test_numbas_own_functions_share_code_with_kernels():
    sevens = uncached(lambda size: np.full(size, 7))
    assert sevens(2).tolist() == [7, 7]
    own = numba.njit(lambda size: sevens(size)[0] + np.full(size, 1)[0])
    assert uncached(lambda size: own(size) + 1)(2) == 9
    assert own(3) == 8


@kernel(cache=False, nogil=False)
def bits_with_sign(n):
    with numba.objmode(count="int64"):
        count = n.bit_length()
    return count + 1


def test_a_kernel_and_a_callee_can_step_out_into_python():
    assert (kernel(cache=False, nogil=False)(lambda n: bits_with_sign(n) + 1)(8), bits_with_sign(8)) == (6, 5)
