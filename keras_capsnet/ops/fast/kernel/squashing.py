"""Both squashing functions and their gradients, inside the kernel.

Each keeps a vector's direction, and gives it a length h that depends on its own length alone.
"""

from keras_capsnet.ops.fast.kernel.lanes import (
    Vector,
    Vectors,
    exp,
    inlined,
    inner,
    maximum,
    spread,
    sqrt,
)

KINDS = NONE, PAPER, EXPONENTIAL = range(3)


@inlined
def add_squashed(kind: int, before: Vectors, weight: float, s: Vectors, after: Vectors) -> None:
    """after(j) = before(j) + weight · squash(s(j))."""
    for j in range(s.shape[0]):
        factor = weight * _squashing(kind, s[j])[0]
        for n in range(s.shape[1]):
            after[j, n] = before[j, n] + factor * s[j, n]


@inlined
def back_through_squash(kind: int, s: Vectors, weight: float, d_v: Vectors, d_s: Vectors) -> None:
    """With v = weight · f s and e = s / |s|: ds = weight (f dv + (h′ − f) (e · dv) e)."""
    for j in range(s.shape[0]):
        factor, slope, to_unit = _squashing(kind, s[j])
        along = (slope - factor) * (to_unit * inner(s[j], d_v[j]))
        for n in range(s.shape[1]):
            d_s[j, n] = weight * (factor * d_v[j, n] + along * (to_unit * s[j, n]))


@inlined
def _squashing(kind: int, s: Vectors) -> tuple[Vector, Vector, Vector]:
    """Return f = h / |s|, the slope h′, and 1 / |s|."""
    if kind == NONE:
        return spread(1), spread(1), spread(0)
    shrink, squared = _rescaled(s)
    length = sqrt(squared)  # Of shrink · s.
    to_unit = shrink / length
    if kind == PAPER:  # h = |s|² / (1 + |s|²)
        share = 1 / (shrink * shrink + squared)
        factor = shrink * length * share
        return factor, 2 * factor * shrink * shrink * share, to_unit
    h, slope = _saturation(length / shrink)
    return h * to_unit, slope, to_unit


@inlined
def _rescaled(s: Vectors) -> tuple[Vector, Vector]:
    """Return a factor that brings s within ±1, so that no square overflows, and |factor · s|²."""
    largest, squared = spread(1), spread(1e-24)
    for n in range(len(s)):
        largest = maximum(largest, maximum(s[n], 0.0 - s[n]))
    shrink = 1 / largest
    for n in range(len(s)):
        squared += (shrink * s[n]) * (shrink * s[n])
    return shrink, squared


@inlined
def _saturation(x: Vector) -> tuple[Vector, Vector]:
    """Return 1 − exp(−x) and exp(−x). Taylor's series takes x up to ¼, where the first cancels."""
    y = maximum(-0.25, 0.0 - x)
    start = (0.0 - y) * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y / 720)))))
    rest = exp(0.0 - x - y)
    return start + (1 - start) * (1 - rest), (1 - start) * rest
