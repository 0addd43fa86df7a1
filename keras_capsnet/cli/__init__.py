"""The `keras-capsnet` command."""
