"""A Numba type for one of the processor's vectors, with a float32 in each of its lanes.

`vectors(array)` views an array's last axis as one vector. Vectors add, subtract, multiply and
divide lane by lane, with each other and with numbers. Nothing here knows of capsules.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

#: The numbers in a vector: a register's worth with AVX-512 or AVX2, and two with NEON.
LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8

#: Numba's options for code that neither allocates nor raises, and so needs no Python.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}

#: Compiles a function into its callers.
inlined: Any = numba.njit(
    forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS
)

#: A vector, and an array of vectors, in annotations.
Vector: TypeAlias = Any
Vectors: TypeAlias = Any

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def empty(*shape: int) -> np.ndarray:
    """Return a float32 array that begins on a cache line."""
    room = np.empty(math.prod(shape) + 16, "float32")
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


@intrinsic
def vectors(_: Any, array: Any) -> Any:
    """View a contiguous array, whose last axis has `LANES` numbers, as an array of vectors."""
    kind = types.Array(_VECTOR, array.ndim - 1, "C", aligned=False)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        view = context.make_array(kind)(context, builder)
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (source.shape, source.strides))
        data = builder.bitcast(source.data, _FLOATS.as_pointer())
        populate_array(view, data, shape[:-1], strides[:-1], 4 * LANES, meminfo=None)
        return view._getvalue()

    return kind(array), generate


@intrinsic
def flat(_: Any, array: Any) -> Any:
    """Return the address of a contiguous array, which takes one index and checks nothing.

    An array of vectors must begin on a cache line, as those of `empty` do.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


def _on_vectors(function: Any, arity: int, generate: Callable[..., Any]) -> Any:
    """Define `function` on vectors by LLVM code. A number among them is put in every lane."""

    @type_callable(function)
    def typing(_: Any) -> Any:
        def result(*kinds: Any) -> Any:
            return _VECTOR if _VECTOR in kinds or function is spread else None

        return (lambda a: result(a)) if arity == 1 else (lambda a, b: result(a, b))

    def lowering(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def as_vector(value: Any, kind: Any) -> Any:
            if kind == _VECTOR:
                return value
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _INTEGERS(None))

        return generate(builder, *map(as_vector, arguments, signature.args))

    pairs = [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]
    for kinds in pairs if arity == 2 else [(_VectorType,), (types.Number,)]:
        lower_builtin(function, *kinds)(lowering)


def spread(number: float) -> Vector:
    """Return a vector with `number` in every lane."""


def sqrt(x: Vector) -> Vector:
    """Return each lane's square root."""


def maximum(x: Vector, y: Vector) -> Vector:
    """Return each lane's larger value, or y's if either is NaN."""


def _times_power_of_two(x: Vector, exponent: Vector) -> Vector:
    """Return x · 2ⁿ, where n is in the lowest bits of `exponent`."""


def _square_root(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
    return builder.call(root, [x])


def _add_to_exponent(builder: Any, x: Any, exponent: Any) -> Any:
    shifted = builder.shl(builder.bitcast(exponent, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(x, _INTEGERS), shifted), _FLOATS)


def _instruction(name: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum become one instruction. Nothing is reordered.
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=("contract",))


_on_vectors(spread, 1, lambda builder, x: x)
_on_vectors(sqrt, 1, _square_root)
_on_vectors(maximum, 2, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
_on_vectors(_times_power_of_two, 2, _add_to_exponent)
_on_vectors(operator.add, 2, _instruction("fadd"))
_on_vectors(operator.iadd, 2, _instruction("fadd"))
_on_vectors(operator.sub, 2, _instruction("fsub"))
_on_vectors(operator.mul, 2, _instruction("fmul"))
_on_vectors(operator.truediv, 2, _instruction("fdiv"))


@inlined
def inner(x: Vectors, y: Vectors) -> Vector:
    """Return Σ x(n) y(n), as far as x goes."""
    total = spread(0)
    for n in range(len(x)):
        total += x[n] * y[n]
    return total


@inlined
def exp(x: Vector) -> Vector:
    """Return eˣ for x ≤ 0, as 2ⁿ eʳ with a whole n and Taylor's series for the small r."""
    x = maximum(-60.0, x)  # Smaller results would slow later products down, and add nothing.
    rounder = 1.5 * 2**23  # Adding it leaves a whole number in the lowest bits.
    exponent = x * 1.44269504 + rounder
    n = exponent - rounder
    r = x - n * 0.693359375 + n * 2.12194440e-4  # log 2, in two parts.
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return _times_power_of_two(series, exponent)


@intrinsic
def transpose(_: Any, source: Any, target: Any) -> Any:
    """Write the first `LANES` vectors of `source` to `target`, with rows and lanes exchanged."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def places(kind: Any, array: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            return [builder.gep(data, [ir.IntType(32)(row)]) for row in range(LANES)]

        rows = [builder.load(p, align=4) for p in places(source, arguments[0])]
        half = LANES // 2
        zips = [[start + n // 2 + n % 2 * LANES for n in range(LANES)] for start in (0, half)]
        for _ in range(half.bit_length()):  # Each round zips the upper rows with the lower ones.
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, _INTEGERS(z)) for a, b in pairs for z in zips]
        for row, place in zip(rows, places(target, arguments[1]), strict=True):
            builder.store(row, place, align=4)

    return types.void(source, target), generate
