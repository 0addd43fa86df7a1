"""The release, and the formats that it writes."""

__version__ = "0.2.0"

#: Of a `CapsNet`'s config, as `.keras` files hold it.
MODEL_FORMAT = 1

#: Of a run's config.json and checkpoints. `runs/migrations.py` reads the older ones.
RUN_FORMAT = 2

#: Of the plan.json that `reproduce` writes.
PLAN_FORMAT = 1
