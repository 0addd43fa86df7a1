"""Routing as one fused kernel, for TensorFlow on a CPU.

`routing.py` has the arithmetic, on the vectors of `lanes.py`, and `arrays.py` lays its data out.
`compiling.py` compiles it once and keeps it on disk, `threads.py` runs it on all cores, and `op.py`
joins it to TensorFlow. `products.py` is a second, small kernel, for the primary convolution.
"""
