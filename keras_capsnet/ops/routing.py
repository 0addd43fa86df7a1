"""Routing by agreement, line for line as Procedure 1 of the paper prints it.

Input capsules are counted by i and their parents by j. `CapsuleLayer` gives the same results
faster, without forming û, and is tested against this module.
"""

from keras import ops

from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.arguments import positive_int


def predictions(u: Tensor, w: Tensor) -> Tensor:
    """Return what each input predicts for each parent: û(j|i) = W(ij) u(i), equation 2.

    Args:
        u: The input capsules, `(batch, inputs, d)`.
        w: The matrices, `(parents, inputs, D, d)`, or `(parents, 1, D, d)` if they are shared.

    Returns:
        û as `(batch, inputs, parents, D)`.
    """
    if w.shape[1] == 1:
        return ops.einsum("jDd,bid->bijD", w[:, 0], u)
    return ops.einsum("jiDd,bid->bijD", w, u)


def dynamic_routing(
    u_hat: Tensor, iterations: int = 3, bias: Tensor = 0.0, leaky: bool = False
) -> tuple[Tensor, Tensor]:
    """Procedure 1 of the paper: send each input to the parents that agree with its predictions.

    This is the plain form, to read, to copy and to change. `CapsuleLayer` runs a faster one.

    Args:
        u_hat: The predictions û, `(batch, inputs, parents, D)`.
        iterations: The paper's r.
        bias: Added to each parent before squashing, `(parents, D)`. The paper has none.
        leaky: Whether inputs may also couple to "none of the above".

    Returns:
        The parents v as `(batch, parents, D)`, and the couplings c as `(batch, inputs, parents)`.

    Example:

    >>> u_hat = np.ones((1, 4, 2, 8), "float32")  # Four inputs agree on the first parent,
    >>> u_hat[0, :2, 1] *= -1  # and disagree on the second.
    >>> v, c = kc.dynamic_routing(u_hat, iterations=3)
    >>> keras.ops.convert_to_numpy(kc.Length()(v)).round(2)
    array([[0.99, 0.  ]], dtype=float32)
    """
    positive_int("iterations", iterations)
    if len(u_hat.shape) != 4:
        raise ValueError(f"`u_hat` must be (batch, inputs, parents, D). Received: {u_hat.shape}")

    b = ops.zeros_like(u_hat[..., 0])  # 2: b(ij) ← 0
    for _ in range(iterations):  # 3: for r iterations do
        c = _leaky_softmax(b) if leaky else ops.softmax(b)  # 4: c(i) ← softmax(b(i))
        s = ops.einsum("bij,bijD->bjD", c, u_hat)  # 5: s(j) ← Σi c(ij) û(j|i)
        v = squash(s + bias)  # 6: v(j) ← squash(s(j))
        b = b + ops.einsum("bijD,bjD->bij", u_hat, v)  # 7: b(ij) ← b(ij) + û(j|i) · v(j)
    return v, c


def _leaky_softmax(b: Tensor) -> Tensor:
    """Add one more parent, whose logit is always zero, and drop its share."""
    return ops.softmax(ops.pad(b, ((0, 0), (0, 0), (0, 1))))[..., :-1]
