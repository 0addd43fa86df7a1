"""What a test measures. metrics.json, `evaluate` and the report all show these."""
