"""From a request to a finished run. `job.train` is the whole path, and reads top to bottom."""
