"""Whether noisy validation labels change the best trial: a sweep's trials, validated again with them."""

from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr
from tabulate import tabulate

import pipeline
from dcml.config.sections import NoiseConfig
from dcml.data import cache
from dcml.noise.model import inject_label_noise
from dcml.training.evaluation import evaluate
from dcml.training.saved_model import SavedModel
from pipeline.store.records import SweepStore

OUTPUT_DIRECTORY = "runs/benchmarks/validation"
NOISE_SEED_COUNT = 10
SWEEP = {"data.name": "omniglot", "noise.ratio": 0.3, "learner.name": "protonet", "model.width": 16}
SWEEP |= {"train.steps": 400, "sweep.seeds": 0, "sweep.race_seeds": 0, "sweep.early_stopping": "off"}


def run_benchmark(overrides):
    pipeline.sweep("dcml", SWEEP | overrides, out=OUTPUT_DIRECTORY, quiet=True)
    trials = [
        SavedModel.open(trial.directory.location)
        for trial in SweepStore.from_directory(OUTPUT_DIRECTORY).by_name.values()
    ]
    config = trials[0].config
    models = [trial.load_model({}) for trial in trials]
    splits = cache.load_dataset(config.data).splits

    def evaluate_models(split, episodes):
        return np.array([evaluate(model, split, config, episodes).mean for model in models])

    clean_accuracies, test_accuracies = (
        evaluate_models(splits[name], config.eval.episodes) for name in ("val", "test")
    )
    table = []
    for kind, episodes in (("symmetric", 1000), ("asymmetric", 1000), ("symmetric", 100)):
        label_sets = (
            inject_label_noise(splits["val"], NoiseConfig(kind, 0.3), seed)
            for seed in range(NOISE_SEED_COUNT)
        )
        noisy_accuracies = [
            evaluate_models(replace(splits["val"], true_labels=labels), episodes) for labels in label_sets
        ]
        losses = [
            test_accuracies[clean_accuracies.argmax()] - test_accuracies[each.argmax()]
            for each in noisy_accuracies
        ]
        correlation = np.mean([spearmanr(clean_accuracies, each).statistic for each in noisy_accuracies])
        table.append((kind, episodes, np.mean(noisy_accuracies), correlation, np.mean(losses), max(losses)))
    print(
        f"Test accuracy of the best trial by clean labels: {test_accuracies[clean_accuracies.argmax()]:.4f}"
    )
    print(f"Of the median trial: {np.median(test_accuracies):.4f}; of the worst: {test_accuracies.min():.4f}")
    columns = ("30% noise", "episodes", "mean accuracy", "rank correlation", "mean test loss", "worst")
    print(tabulate(table, columns, floatfmt=".4f"), end="\n\n", flush=True)
