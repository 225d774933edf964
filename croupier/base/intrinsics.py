"""Instructions that kernels need and Numba lacks, as LLVM code."""

from functools import cache
from importlib import import_module
from typing import Any

from croupier.base.imports import hidden

LANES = 8


def prefetch(array: Any, place: Any) -> None:
    """In a kernel: starts to load array[place] into the processor's cache. Any place is safe."""


def popcount(word: Any) -> int:
    """In a kernel: how many bits of a uint64 are set."""
    return int(word).bit_count()


def multiply_tile(
    left: Any,
    starts: Any,
    step: Any,
    right: Any,
    at: Any,
    width: Any,
    terms: Any,
    out: Any,
    places: Any,
) -> None:
    """In a kernel: out[places[i] + k] = Σ over j of left[starts[i] + j·step] · right[at + j·width + k].

    That is for each i, and LANES values of k at once, which Numba would not do. Each sum keeps its order.
    """


def _lower_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    ir, cgutils = import_module("llvmlite.ir"), import_module("numba.core.cgutils")
    _, starts, step, _, at, width, terms, _, places = arguments
    left, right, out = (
        context.make_array(signature.args[k])(context, builder, arguments[k]).data
        for k in (0, 3, 7)
    )
    lanes, number = (
        ir.VectorType(context.get_value_type(signature.args[0].dtype), LANES),
        ir.IntType(32),
    )
    zeros, firsts = lanes([0.0] * LANES), ir.VectorType(number, LANES)([0] * LANES)

    def lanes_at(data: Any, place: Any) -> Any:
        return builder.bitcast(builder.gep(data, [place]), lanes.as_pointer())

    starts, places = (cgutils.unpack_tuple(builder, each) for each in (starts, places))
    sums = [cgutils.alloca_once_value(builder, zeros) for _ in starts]
    with cgutils.for_range(builder, terms) as loop:
        row = builder.load(
            lanes_at(right, builder.add(at, builder.mul(loop.index, width))), align=1
        )
        for start, total in zip(starts, sums, strict=True):
            x = builder.load(builder.gep(left, [builder.add(start, builder.mul(loop.index, step))]))
            repeated = builder.shuffle_vector(
                builder.insert_element(zeros, x, number(0)), zeros, firsts
            )
            builder.store(builder.fadd(builder.load(total), builder.fmul(repeated, row)), total)
    for place, total in zip(places, sums, strict=True):
        builder.store(builder.load(total), lanes_at(out, place), align=1)
    return context.get_dummy_value()


@cache
def import_numba() -> Any:
    """Numba, once it has been told how to compile the functions above."""
    numba, ir = import_module("numba"), import_module("llvmlite.ir")
    with hidden("scipy.linalg"):  # a fifth of a second, for nothing that a kernel may use
        import_module("numba.np.arraymath")
    extending = import_module("numba.extending")
    extending.type_callable(prefetch)(lambda _: lambda array, place: numba.void)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, arguments[1:]), pointer)
        form = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        intrinsic = builder.module.declare_intrinsic("llvm.prefetch", [pointer], form)
        builder.call(intrinsic, [address, number(0), number(3), number(1)])  # read, keep, data
        return context.get_dummy_value()

    extending.lower_builtin(prefetch, numba.types.Array, numba.types.Integer)(lower)
    extending.type_callable(popcount)(lambda _: lambda word: numba.uint64)
    extending.lower_builtin(popcount, numba.uint64)(
        lambda _, builder, __, each: builder.ctpop(*each)
    )
    extending.type_callable(multiply_tile)(lambda _: lambda a, b, c, d, e, f, g, h, i: numba.void)
    extending.lower_builtin(multiply_tile, numba.types.VarArg(numba.types.Any))(_lower_tile)
    return numba
