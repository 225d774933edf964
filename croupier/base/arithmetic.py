"""Arithmetic that gives the same bits on every CPU.

BLAS, NumPy's `exp` and `log`, `einsum` and the C library all choose their instructions by the processor.
Sums, products, quotients and square roots in a fixed order leave no choice, so all here is made of those.
The functions of one number are right to a few units in the last place, and kernels may call them.
"""

from math import factorial, floor, frexp, inf, nan, pi, sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.intrinsics import LANES, multiply_tile
from croupier.base.kernels import INT, REALS, REALS_OUT, index, kernel, subroutine

# ln 2 in two parts. The first is so short that its product with an exponent is exact.
_LN2 = 0.6931471805599453
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROOT_HALF = sqrt(0.5)
_EXP = tuple(1 / factorial(n) for n in range(2, 14))
_ATANH = tuple(2 / n for n in range(3, 27, 2))
_SIN = tuple((-1) ** (n // 2) / factorial(n) for n in range(1, 25, 2))


@subroutine
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Of twelve coefficients, from the lowest power, in three parts that can be worked out side by side."""
    square = x * x
    fourth = square * square
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * square
    middle = c[4] + c[5] * x + (c[6] + c[7] * x) * square
    high = c[8] + c[9] * x + (c[10] + c[11] * x) * square
    return low + (middle + high * fourth) * fourth


@subroutine
def _two_to_the(exponent: int) -> float:
    return float(np.int64(exponent + 1023 << 52).view(np.float64))


@subroutine
def exp(x: float) -> float:
    if not -746 < x < 710:
        return 0.0 if x < 0 else x * inf
    twos = floor(x * (1 / _LN2) + 0.5)
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    near_one = 1 + (rest + rest * rest * _polynomial(_EXP, rest))
    # In two factors, since the whole may be too small or too large for one.
    return near_one * _two_to_the(twos >> 1) * _two_to_the(twos - (twos >> 1))


@subroutine
def _twice_atanh(x: float) -> float:
    """ln((1 + x) / (1 − x)), for |x| up to 0.2."""
    return 2 * x + x * x * x * _polynomial(_ATANH, x * x)


@subroutine
def log(x: float) -> float:
    if not 0 < x < inf:
        return -inf if x == 0 else x if x > 0 else nan
    fraction, twos = frexp(x)
    if fraction < _ROOT_HALF:
        fraction, twos = 2 * fraction, twos - 1
    return twos * _LN2_HIGH + (_twice_atanh((fraction - 1) / (fraction + 1)) + twos * _LN2_LOW)


@subroutine
def log1p(x: float) -> float:
    """For x from 0 to 1."""
    halved = x > 0.5
    return halved * _LN2 + _twice_atanh((x - halved) / (x + 2 + halved))


def power(base: float, exponent: float) -> float:
    """For an exponent above 0."""
    return exp(exponent * log(base))


def cos(x: float) -> float:
    """For x from 0 to π."""
    angle = pi / 2 - x
    return angle * _polynomial(_SIN, angle * angle)


def squared_norm(values: Array) -> float:
    """For float32, the same bits only on one kind of CPU, but with any number of threads."""
    if values.dtype == np.float32:
        return float(np.einsum("i,i", values, values))
    return float(np.square(values).sum())


@kernel(REALS, INT, INT, REALS, INT, REALS_OUT)
def multiply(left: Array, down: int, across: int, right: Array, width: int, out: Array) -> None:
    """A matrix product, with each sum in the order of its terms. `right` and `out` are `width` wide.

    The left matrix has left[i * down + j * across] in row i and column j.
    """
    rows, terms = len(out) // width, len(right) // width
    # Four rows at a time, so that four sums are under way. The last rows and columns may be done twice.
    for i0 in range(0, rows, 4):
        i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
        a0, a1, a2, a3 = starts = i0 * down, i1 * down, i2 * down, i3 * down
        for column in range(0, width, LANES if width >= LANES else 1):
            k = min(column, width - LANES) if width >= LANES else column
            o0, o1, o2, o3 = places = i0 * width + k, i1 * width + k, i2 * width + k, i3 * width + k
            if width >= LANES:
                multiply_tile(left, starts, across, right, k, width, terms, out, places)
                continue
            s0 = s1 = s2 = s3 = 0.0
            for j in range(terms):
                y, at = right[index(j * width + k)], j * across
                s0, s1 = s0 + left[index(a0 + at)] * y, s1 + left[index(a1 + at)] * y
                s2, s3 = s2 + left[index(a2 + at)] * y, s3 + left[index(a3 + at)] * y
            out[index(o0)], out[index(o1)], out[index(o2)], out[index(o3)] = s0, s1, s2, s3
