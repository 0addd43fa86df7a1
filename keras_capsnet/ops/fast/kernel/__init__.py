"""Routing as one fused kernel, for TensorFlow on a CPU.

`routing.py` has the arithmetic, on the vectors of `lanes.py`. `compiling.py` compiles it once and
keeps it on disk, `threads.py` shares the samples among the cores, and `op.py` joins TensorFlow.
"""
