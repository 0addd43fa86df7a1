"""The paper's equations as functions of tensors. `fast/` computes the same things sooner."""
