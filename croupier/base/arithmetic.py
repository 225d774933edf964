"""Arithmetic that gives the same bits on every CPU.

BLAS, NumPy's `exp` and `log`, `einsum` and the C library all choose their instructions by the processor.
Sums, products, quotients and square roots in a fixed order leave no choice, so all here is made of those.
The functions of one number are right to a few units in the last place, and kernels may call them.
"""

from math import factorial, floor, frexp, inf, nan, pi, sqrt

import numpy as np

from croupier.base.arrays import Array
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
    rows, terms, wide, step = len(out) // width, len(right) // width, index(width), index(across)
    # Four rows by two columns at a time, so that eight sums are under way. The last may be done twice.
    for first in range(0, rows, 4):
        i0, i1 = first, min(first + 1, rows - 1)
        i2, i3 = min(first + 2, rows - 1), min(first + 3, rows - 1)
        a0, a1, a2, a3 = index(i0 * down), index(i1 * down), index(i2 * down), index(i3 * down)
        for k in range(0, width - 1, 2):
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
            for j in range(index(terms)):
                y, z, at = right[j * wide + index(k)], right[j * wide + index(k + 1)], j * step
                x0, x1, x2, x3 = left[a0 + at], left[a1 + at], left[a2 + at], left[a3 + at]
                s0, s1, s2, s3 = s0 + x0 * y, s1 + x1 * y, s2 + x2 * y, s3 + x3 * y
                t0, t1, t2, t3 = t0 + x0 * z, t1 + x1 * z, t2 + x2 * z, t3 + x3 * z
            for i, s, t in (i0, s0, t0), (i1, s1, t1), (i2, s2, t2), (i3, s3, t3):
                out[index(i * width + k)], out[index(i * width + k + 1)] = s, t
        if width % 2:
            s0 = s1 = s2 = s3 = 0.0
            for j in range(index(terms)):
                y, at = right[j * wide + index(width - 1)], j * step
                s0, s1 = s0 + left[a0 + at] * y, s1 + left[a1 + at] * y
                s2, s3 = s2 + left[a2 + at] * y, s3 + left[a3 + at] * y
            for i, s in (i0, s0), (i1, s1), (i2, s2), (i3, s3):
                out[index(i * width + width - 1)] = s
