"""Reading one file: an image, an array, a recording or a mask."""
