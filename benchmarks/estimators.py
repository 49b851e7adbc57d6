"""Fits equal networks with NeuralClassifier and scikit-learn's MLPClassifier. Usage: python benchmarks/estimators.py

Both get the same standardised rows, layers, batch size and number of epochs, with Adam. MLPClassifier is timed on
float64 and on float32 rows, and the faster counts. Each time is the best of three fits, after one that compiles.
"""

import sys
import time
import warnings

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

from coldpress.sklearn import NeuralClassifier

clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def seconds(estimator, x, y):
    start = clock()
    estimator.fit(x, y)
    return clock() - start


def main():
    warnings.simplefilter("ignore")
    long = make_classification(100_000, 50, n_informative=30, n_classes=5, random_state=0)
    large = make_classification(20_000, 784, n_informative=60, n_classes=10, random_state=0)
    print(f"{'':40}{'MLP f64':>9}{'MLP f32':>9}{'ours':>9}{'first fit':>11}{'ratio':>7}  training accuracy")
    for name, (x, y), layers, batch, epochs in (
        ("digits", load_digits(return_X_y=True), (100,), 200, 100),
        ("digits", load_digits(return_X_y=True), (64, 64), 32, 20),
        ("100,000 x 50", long, (100,), 200, 3),
        ("20,000 x 784", large, (256, 128), 200, 5),
    ):
        x = scale(x)
        single = x.astype(np.float32)
        shared = {"hidden_layer_sizes": layers, "batch_size": batch, "max_iter": epochs, "n_iter_no_change": epochs}
        theirs = MLPClassifier(**shared, random_state=0)
        ours = NeuralClassifier(**shared, standardize=False, random_state=0)
        first = seconds(ours, x, y)
        runs = [[seconds(theirs, x, y), seconds(theirs, single, y), seconds(ours, single, y)] for _ in range(3)]
        wide, narrow, own = np.min(runs, 0)
        print(
            f"{f'{name}, {layers}, batch {batch}':40}{wide:8.2f}s{narrow:8.2f}s{own:8.2f}s{first:10.2f}s"
            f"{min(wide, narrow) / own:6.1f}x  {theirs.score(single, y):.3f} and ours {ours.score(single, y):.3f}"
        )


if __name__ == "__main__":
    main()
