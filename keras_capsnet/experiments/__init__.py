"""The experiments of the paper, as sets of runs."""
