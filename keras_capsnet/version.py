"""The release, and the formats that it writes."""

__version__ = "0.3.0"

#: Of a model's config, as `.keras` files hold it.
MODEL_FORMAT = 3

#: Of a run's config.json and checkpoints. `trainer/runs/legacy/` reads the older ones.
RUN_FORMAT = 4

#: Of the plan.json that `reproduce` writes.
PLAN_FORMAT = 1
