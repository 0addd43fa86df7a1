"""The paper's equations in float64 NumPy. Nothing here imports Keras or the package."""

import numpy as np
from scipy import special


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


def route(u, w, bias=0.0, routings=3, leaky=False, squash=squash):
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


def softmax(b, leaky=False):
    return np.exp(b) / (np.exp(b).sum(axis=1, keepdims=True) + leaky)


def cosine_routing(u, u_hat, bias, routings, leaky, squash=squash):
    b = np.zeros(u_hat.shape[:2])
    for _ in range(routings):
        c = softmax(b, leaky)
        v = squash((c[..., None] * u_hat).sum(axis=0) + bias)
        b = b + 4 * (u_hat * v).sum(axis=-1) / length(u_hat)
    return v, c


def self_routing(u, u_hat, bias, routings, leaky, r):
    c = softmax((r[:, :, 0] * u).sum(axis=-1).T, leaky)
    return squash((c[..., None] * u_hat).sum(axis=0) + bias), c


def attention_routing(u, u_hat, bias, routings, leaky, prior, squash=squash):
    """With the table of every pair of predictions, as Efficient-CapsNet's paper has it."""
    pairs = np.einsum("ijD,kjD->ikj", u_hat, u_hat) / np.sqrt(u_hat.shape[-1])
    c = softmax(pairs.sum(axis=1), leaky) + prior[:, 0].T
    return squash((c[..., None] * u_hat).sum(axis=0) + bias), c


def exponential_squash(s):
    return -np.expm1(-length(s))[..., None] * s / length(s)[..., None]


def em_routing(u, u_hat, bias, routings, leaky, beta_a, beta_u):
    """With the variance and the densities taken the long way, from each vote."""
    votes, (_, parents, dim) = u_hat / length(u_hat)[..., None], u_hat.shape
    logits = np.zeros(u_hat.shape[:2])
    for _ in range(routings):
        c = softmax(logits, leaky)
        r = c * length(u)[:, None] / length(u).sum()
        mass = r.sum(axis=0)
        mean = (r[..., None] * votes).sum(axis=0) / mass[:, None]
        distances = length(votes - mean) ** 2
        variance = (r * distances).sum(axis=0) / mass + 0.1
        cost = parents * mass * (beta_u.ravel() + dim * np.log(np.sqrt(variance)))
        a = 1 / (1 + np.exp(cost - beta_a.ravel()))
        logits = np.log(a * variance ** (-dim / 2)) - dim * distances / (2 * variance)
    return with_length(mean, a, bias), c


def with_length(pose, a, bias):
    v = (a / length(pose))[:, None] * pose
    return squash(v / np.sqrt(a * (1 - a))[:, None] + bias) if np.any(bias) else v


def vb_routing(u, u_hat, bias, routings, leaky, beta_a, beta_u):
    """With the scatter as the prior's, the votes' about their mean, and that mean's about 0."""
    votes, (_, parents, dim) = u_hat / length(u_hat)[..., None], u_hat.shape
    logits = np.zeros(u_hat.shape[:2])
    for _ in range(routings):
        c = softmax(logits, leaky)
        r = c * length(u)[:, None]
        n = r.sum(axis=0)
        mean = (r[..., None] * votes).sum(axis=0) / n[:, None]
        scatter = 1 + (r * length(votes - mean) ** 2).sum(axis=0) + n / (1 + n) * length(mean) ** 2
        centre = mean * (n / (1 + n))[:, None]
        log_share = special.digamma(1 + n) - special.digamma((1 + n).sum())
        log_precision = dim * (special.digamma((1 + n) / 2) + np.log(2 / scatter))
        cost = parents * np.exp(log_share) * (beta_u.ravel() - log_precision / 2)
        distances = dim / (1 + n) + dim * (1 + n) / scatter * length(votes - centre) ** 2
        logits = log_share + (log_precision - distances) / 2
    return with_length(centre, special.expit(beta_a.ravel() - cost), bias), c


def inverted_routing(u, u_hat, bias, routings, leaky, gamma, beta, readout):
    pose = np.zeros(u_hat.shape[1:])
    for _ in range(routings):
        c = softmax((u_hat * pose).sum(axis=-1) / np.sqrt(pose.shape[1]), leaky)
        s = (c[..., None] * u_hat).sum(axis=0)
        pose = (s - s.mean(axis=1, keepdims=True)) / s.std(axis=1, keepdims=True) * gamma + beta
    return with_length(pose, special.expit(pose @ readout), bias), c


def route_by(router, u, w, bias=0.0, *own, routings=3, leaky=False):
    """Any named router, one sample at a time. `own` are its weights."""
    if router == "dynamic":
        return route(u, w, bias, routings, leaky)
    function = globals()[f"{router}_routing"]
    u, w = np.asarray(u, "float64"), np.asarray(w, "float64")
    each = [
        function(one, (w @ one[:, :, None])[..., 0].swapaxes(0, 1), bias, routings, leaky, *own)
        for one in u
    ]
    return tuple(map(np.array, zip(*each, strict=True)))


def conv_capsules(router, grid, taps, strides, padding, w, *own):
    """Route the capsules of each window, one position at a time. Padding is left out."""
    *sizes, types, dim = grid.shape[1:]
    taps, strides = (np.broadcast_to(each, len(sizes)) for each in (taps, strides))
    reach = np.array(sizes) if padding == "same" else np.array(sizes) - taps + 1
    positions = -(-reach // strides)
    before = np.maximum((positions - 1) * strides + taps - sizes, 0) // 2
    v = np.zeros((len(grid), *positions, w.shape[0], w.shape[2]))
    c = np.zeros((len(grid), *positions, w.shape[1], w.shape[0]))
    for position in np.ndindex(*positions):
        places = np.array(list(np.ndindex(*taps))) + position * strides - before
        inside = ((places >= 0) & (places < sizes)).all(axis=1)
        u = grid[(slice(None), *places[inside].T)].reshape(len(grid), -1, dim)
        used, here = np.repeat(inside, types), (slice(None), *position)
        weights = [each[:, used] if each.ndim == 4 else each for each in own]
        v[here], c[here][:, used] = route_by(router, u, w[:, used], 0.0, *weights)
    return v, c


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
