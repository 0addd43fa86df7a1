"""Testing a stored model, predicting with it, and reporting on it."""
