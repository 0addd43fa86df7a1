"""A reader for each part of a `Layout`. Nothing here guesses. `data/reading.py` calls them."""
