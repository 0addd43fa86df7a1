"""With oneDNN on AVX2, TensorFlow's convolution never returns for one (20, 20, 256) image."""

import processes
import pytest


@pytest.mark.parametrize(
    "onednn", [pytest.param("1", marks=pytest.mark.long), pytest.param("0", marks=pytest.mark.slow)]
)
def test_small_batches_finish(onednn):
    environment = {"TF_ENABLE_ONEDNN_OPTS": onednn, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert "finished" in processes.run("batch_sizes.py", 1, 2, 17, **environment)
