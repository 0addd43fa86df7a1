"""What a run does. Nothing here imports Keras, because `--help` reads it."""
