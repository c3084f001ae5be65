"""One way for kernels to measure, whether the metric is compiled or a Python function."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from streamkit.distances.kernels import distance

Oracle = Any
"""A bundled metric's code with the embedded points, or the `id` of a Python function of two indexes."""


def measure(oracle: Oracle, i: int, j: int) -> float:
    """The distance between the points with these indexes."""
    raise NotImplementedError("only kernels can call measure")


def _call_python(_: Any, address: Any, i: Any, j: Any) -> Any:
    """Unlike a ctypes callback, this lets the function's exceptions, and Ctrl-C, through."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        indexes = [python.long_from_longlong(index) for index in arguments[1:]]
        answer = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), indexes)
        for index in indexes:
            python.decref(index)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        found = python.float_as_double(answer)
        python.decref(answer)
        python.gil_release(lock)
        return found

    return types.float64(types.int64, types.int64, types.int64), build


_call = intrinsic(_call_python)


def _choose(oracle: Any, i: Any, j: Any) -> Any:
    if isinstance(oracle, types.Integer):
        return lambda oracle, i, j: _call(oracle, i, j)
    return lambda oracle, i, j: distance(oracle[0], oracle[1], i, oracle[1], j)


overload(measure, jit_options={"_nrt": False, "forceinline": True}, strict=False)(_choose)
