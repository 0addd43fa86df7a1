"""Fused kernels, for TensorFlow on a CPU.

`routing.py` has a pass of routing, on the vectors of `lanes.py`. `arrays.py` lays its data out, and
`../fused.py` offers it to the routers. `transforms.py` and `products.py` are two small kernels
for Toom-Cook's convolution. `compiling.py` compiles each once and keeps it on disk, `threads.py`
runs it on all cores, and `op.py` joins it to TensorFlow.
"""
