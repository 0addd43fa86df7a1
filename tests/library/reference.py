"""The paper's equations in float64 NumPy. Nothing here imports Keras or the package."""

import numpy as np


def relative_error(actual, expected):
    """The largest difference, as a share of the largest expected value."""
    actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


def length(v):
    return np.linalg.norm(np.asarray(v, "float64"), axis=-1)


def squash(s):
    """Equation 1."""
    norm = length(s)[..., None]
    return norm**2 / (1 + norm**2) * s / norm


def convolve(x, kernel, strides, padding="valid"):
    """Cross-correlate images or sequences, one kernel position at a time."""
    x, kernel = np.asarray(x, "float64"), np.asarray(kernel, "float64")
    taps = kernel.shape[:-2]
    strides = np.broadcast_to(strides, len(taps))
    if padding == "same":
        missing = [
            max((-(-size // stride) - 1) * stride + k - size, 0)
            for size, k, stride in zip(x.shape[1:-1], taps, strides, strict=True)
        ]
        x = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)])
    positions = (np.array(x.shape[1:-1]) - taps) // strides + 1
    y = np.empty((len(x), *positions, kernel.shape[-1]))
    for position in np.ndindex(*positions):
        window = [slice(p, p + k) for p, k in zip(position * strides, taps, strict=True)]
        y[(slice(None), *position)] = np.tensordot(x[(slice(None), *window)], kernel, len(taps) + 1)
    return y


def primary_capsules(x, kernel, bias, dim, strides, padding="valid"):
    s = convolve(x, kernel, strides, padding) + bias
    return squash(s.reshape(len(x), -1, dim))


def route(u, w, bias=0.0, routings=3, leaky=False):
    """Procedure 1, one sample at a time. Return the parents and the last couplings."""
    u, w = np.asarray(u, "float64"), np.asarray(w, "float64")
    parents, couplings = [], []
    for sample in u:
        u_hat = (w @ sample[:, :, None])[..., 0].swapaxes(0, 1)  # (i, j, D), equation 2
        b = np.zeros(u_hat.shape[:2])
        for _ in range(routings):
            c = np.exp(b) / (np.exp(b).sum(axis=1, keepdims=True) + leaky)  # equation 3
            v = squash((c[..., None] * u_hat).sum(axis=0) + bias)
            b = b + (u_hat * v).sum(axis=-1)
        parents.append(v)
        couplings.append(c)
    return np.array(parents), np.array(couplings)


def margin_loss(present, lengths, m_plus=0.9, m_minus=0.1, down_weight=0.5):
    """Equation 4, summed over the classes."""
    too_short = present * np.maximum(0, m_plus - lengths) ** 2
    too_long = down_weight * (1 - present) * np.maximum(0, lengths - m_minus) ** 2
    return (too_short + too_long).sum(axis=-1)


def encode(weights, x, primary_dim):
    """Figure 1."""
    conv_kernel, conv_bias, primary_kernel, primary_bias, w = weights[:5]
    features = np.maximum(convolve(x, conv_kernel, 1) + conv_bias, 0)
    return route(primary_capsules(features, primary_kernel, primary_bias, primary_dim, 2), w)


def decode(weights, v, present):
    """Figure 2."""
    w1, b1, w2, b2, w3, b3 = weights[5:]
    masked = (v * present[..., None]).reshape(len(v), -1)
    hidden = np.maximum(np.maximum(masked @ w1 + b1, 0) @ w2 + b2, 0)
    return 1 / (1 + np.exp(-(hidden @ w3 + b3)))


def losses(weights, x, present, primary_dim):
    """Return each sample's margin loss and weighted reconstruction loss."""
    v, _ = encode(weights, x, primary_dim)
    errors = decode(weights, v, present) - x.reshape(len(x), -1)
    return margin_loss(present, length(v)), 0.0005 * (errors**2).sum(axis=1)


def finite_differences(function, arrays, which, entries=None, step=1e-6):
    """Return the slope of `function(arrays)` in all, or the given flat, entries of one array."""
    arrays = [np.array(array, "float64") for array in arrays]
    flat = arrays[which].reshape(-1)
    slopes = []
    for entry in range(flat.size) if entries is None else entries:
        centre = flat[entry]
        flat[entry] = centre + step
        above = function(arrays)
        flat[entry] = centre - step
        slopes.append((above - function(arrays)) / (2 * step))
        flat[entry] = centre
    return np.array(slopes)
