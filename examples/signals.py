"""Tell a healthy machine from a knocking one by its vibration: python examples/signals.py"""

from pathlib import Path

import numpy as np

import keras_capsnet as kc

rng = np.random.default_rng(0)


def recording(knocks, steps=4000):
    """A simulated hum with noise, and perhaps a knock that rings out every 100 steps."""
    time = np.arange(steps) + rng.integers(1000)
    hum = np.sin(time * rng.uniform(0.05, 0.1)) + rng.normal(0, 0.3, steps)
    return hum + knocks * np.exp(-(time % 100) / 8) * np.sin(time * 1.3)


for knocks, name in enumerate(["healthy", "knocking"]):
    Path("machines", name).mkdir(parents=True, exist_ok=True)
    for number in range(10):
        np.savetxt(f"machines/{name}/{number}.csv", recording(knocks))

# The same as: keras-capsnet train --dataset machines --window 256 --epochs 10
run = kc.train("machines", window=256, epochs=10)
print(f"{run.metrics['test_accuracy']:.1%} of the test windows are right. See {run.report_file}")

np.savetxt("new.csv", recording(knocks=1))
scores = run.model.predict(kc.load_images(run.model, ["new.csv"]))  # A row for each window.
answer = run.model.class_names[scores.mean(axis=0).argmax()]
print(f"The new machine is {answer}.")
