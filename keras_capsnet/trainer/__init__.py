"""All that `keras-capsnet` does with data and runs. The library never imports this."""
