"""The kernels as TensorFlow ops, with their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import tensorflow as tf

from keras_capsnet import _compat
from keras_capsnet.ops.fast.kernel import products
from keras_capsnet.ops.fast.kernel.arrays import Kernel
from keras_capsnet.ops.fast.kernel.transforms import Transform
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.cores import usable_cores

Tensors = Sequence[Tensor]

_UNSAVEABLE = (
    "It routes capsules with a kernel that needs Python. Make a new `tf.function` of it, and trace "
    "that inside `with keras_capsnet.stock_ops():`."
)


def thread_count() -> int:
    """Return the threads that TensorFlow was told to use, or else the process's cores."""
    told = tf.config.threading.get_intra_op_parallelism_threads()
    return int(told or min(numba.config.NUMBA_NUM_THREADS, usable_cores()))


def route(
    kernel: Kernel,
    places: Tensor,
    operands: dict[str, Tensor],
    by_stock_ops: Callable[..., Tensors],
) -> Tensors:
    """Return each window's parents and their masses. `arrays.py` describes the tensors.

    `by_stock_ops(**operands)` must compute the same. It serves where the kernel cannot: for second
    and forward derivatives, and under XLA.
    """
    count = len(operands)

    def named(given: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(operands, given, strict=True))

    def on_arrays(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda places, *arrays: method(places, named(arrays[:count]), *arrays[count:])

    parents = (places.shape[0], *operands["bias"].shape)
    masses = (places.shape[0], parents[1] if "presence" in operands else 0)
    return differentiable(
        on_arrays(kernel.forward),
        on_arrays(kernel.backward),
        lambda *given: list(by_stock_ops(**named(given))),
        list(operands.values()),
        [parents, masses],
        constants=[places],
    )


def differentiable(
    run: Callable[..., Any],
    run_backward: Callable[..., Any],
    stock: Callable[..., Tensors],
    operands: Tensors,
    shapes: Sequence[Any],
    constants: Tensors = (),
) -> Tensors:
    """Return the results of a kernel, which have these `shapes`. `stock` must compute the same.

    `run` takes the constants and the operands, and returns one more array than there are results.
    `run_backward` takes the same, then the results' gradients, and then that array.
    """
    count = len(operands)

    def stock_gradients(*both: Tensor) -> Tensors:
        return _gradients(stock, both[:count], list(both[count:]))

    @tf.custom_gradient
    def forward(*given: Tensor) -> Any:
        *results, kept = _unless_compiled(
            lambda: _call(run, [*constants, *given], results=len(shapes) + 1),
            lambda: [*stock(*given), tf.zeros(())],
        )
        for result, shape in zip(results, shapes, strict=True):
            result.set_shape(shape)

        @tf.custom_gradient
        def backward(*both: Tensor) -> Any:
            found = _unless_compiled(
                lambda: _call(run_backward, [*constants, *both, kept], results=count),
                lambda: stock_gradients(*both),
            )
            for gradient, tensor in zip(found, given, strict=True):
                gradient.set_shape(tensor.shape)
            return found, lambda *upstream: _gradients(stock_gradients, both, list(upstream))

        return results, lambda *d: backward(*given, *map(tf.convert_to_tensor, d))

    tensors = [tf.convert_to_tensor(each) for each in operands]
    return stock(*tensors) if _compat.has_tangents(tensors) else forward(*tensors)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b for two stacks of matrices. b's sizes must be multiples of 32."""

    def multiply(a: Tensor, b: Tensor, turn_a: bool = False, turn_b: bool = False) -> Tensor:
        options: dict[str, Any] = {"turn_a": turn_a, "turn_b": turn_b, "threads": thread_count()}
        (result,) = _call(functools.partial(products.multiply, **options), [a, b], results=1)
        result.set_shape((a.shape[0], a.shape[2 if turn_a else 1], b.shape[1 if turn_b else 2]))
        return result

    def stock_gradients(a: Tensor, b: Tensor, d: Tensor) -> Tensors:
        return _gradients(tf.matmul, [a, b], d)

    @tf.custom_gradient
    def backward(a: Tensor, b: Tensor, d: Tensor) -> Any:
        found = [multiply(d, b, turn_b=True), multiply(a, d, turn_a=True)]
        return found, lambda *upstream: _gradients(stock_gradients, [a, b, d], list(upstream))

    return tf.custom_gradient(lambda a, b: (multiply(a, b), lambda d: backward(a, b, d)))(a, b)


def transform(linear: Transform, image: Tensor) -> Tensors:
    """Return `linear.forward(image)`. It and its transpose are each other's gradients."""

    @tf.custom_gradient
    def forward(image: Tensor) -> Any:
        found = _call(linear.forward, [image], results=len(linear.pieces))
        for array, (a, b, pixels) in zip(found, linear.pieces, strict=True):
            array.set_shape((len(a) * len(b) * pixels.shape[-1], image.shape[1]))
        return found, lambda *upstream: transposed(linear, upstream)

    return forward(image)


def transposed(linear: Transform, arrays: Tensors) -> Tensor:
    """Return `linear.transposed(*arrays)`."""

    @tf.custom_gradient
    def forward(*arrays: Tensor) -> Any:
        (image,) = _call(linear.transposed, arrays, results=1)
        image.set_shape((linear.pixels, arrays[0].shape[1]))
        return image, lambda upstream: transform(linear, tf.convert_to_tensor(upstream))

    return forward(*map(tf.convert_to_tensor, arrays))


def _call(function: Callable[..., Any], tensors: Tensors, results: int) -> Tensors:
    for graph in _compat.graphs_in_the_making():
        graph.mark_as_unsaveable(_UNSAVEABLE)
    found = tf.numpy_function(function, tensors, [tf.float32] * results, stateful=False)
    return list(tf.nest.flatten(found))


def _unless_compiled(by_kernel: Callable[[], Tensors], by_stock: Callable[[], Tensors]) -> Tensors:
    """A user's graph may later be called from one that XLA compiles. That sees no CPU by name."""
    if _compat.is_vectorizing():  # It can follow neither Python nor the choice below.
        return by_stock()
    if tf.executing_eagerly() or _compat.is_tracing_a_keras_step():
        return by_kernel()
    return list(tf.switch_case(tf.raw_ops.DeviceIndex(device_names=["CPU"]), [by_kernel, by_stock]))


def _gradients(function: Callable[..., Any], inputs: Tensors, upstream: Any) -> Tensors:
    inputs = [tf.identity(each) for each in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    found = tape.gradient(outputs, inputs, upstream, unconnected_gradients="zero")
    return [tf.convert_to_tensor(each) for each in found]
