"""A search for settings with Optuna, which tests only its winner: python examples/search.py

It needs `pip install optuna`.
"""

import optuna

import keras_capsnet as kc


def search(trials=10, **flags):
    runs = {}

    def validation_accuracy(trial):
        run = runs[trial.number] = kc.train(
            preset="compact",
            learning_rate=trial.suggest_float("learning_rate", 1e-3, 3e-2, log=True),
            capsule_dim=trial.suggest_categorical("capsule_dim", [8, 16, 32]),
            router=trial.suggest_categorical("router", ["dynamic", "cosine"]),
            no_test=True,
            **flags,
        )
        return run.metrics["validation_accuracy"]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(validation_accuracy, n_trials=trials)
    # Nothing is trained again: the winner only gets its test, its export and its report.
    return kc.train(out=runs[study.best_trial.number].path, resume=True, no_test=False)


if __name__ == "__main__":
    winner = search(epochs=3)
    print(winner.path, winner.metrics["test_accuracy"])
