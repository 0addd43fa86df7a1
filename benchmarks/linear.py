"""Test a linear classifier on the frozen features and the folds of a run.

    python benchmarks/linear.py RUN

RUN is from `train --backbone ... --folds K`. In each fold, scikit-learn's logistic regression, with
its default settings, learns from the same standardised features as the capsules did.
"""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_capsnet as kc
from keras_capsnet.data.dataset import ROLES
from keras_capsnet.runs.own_data import own_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = kc.open_run(parser.parse_args().run)
    labels = own_dataset(run.config, run.recipe.data).labels
    features = np.fromfile(run.features / "samples.f32", "<f4").reshape(len(labels), -1)

    linear = []
    for roles in run.read_division().roles[:-1]:
        train, test = (roles == ROLES.index(name) for name in ("train", "test"))
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        linear.append(model.fit(features[train], labels[train]).score(features[test], labels[test]))
    capsules = [fold["test_accuracy"] for fold in run.metrics["folds"]]
    for name, each in (("capsules", capsules), ("linear", linear)):
        print(f"{name:9}{np.mean(each):.2%} ± {np.std(each, ddof=1):.2%}")


if __name__ == "__main__":
    main()
