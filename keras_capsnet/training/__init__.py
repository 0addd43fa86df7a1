"""Training runs: their folder, their checkpoints and their evaluation."""
