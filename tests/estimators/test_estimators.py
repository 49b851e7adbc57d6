"""`coldpress.sklearn`."""

import copy
import pickle
import random

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import coldpress as torch
from coldpress import nn
from coldpress.sklearn import NeuralClassifier, NeuralFeatures, NeuralRegressor, _fitting

WINE = load_wine(return_X_y=True)


class Small(nn.Module):
    def __init__(self, in_channels, num_classes, width=8):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(in_channels, width, 3), nn.ReLU(), nn.Dropout(0.1), nn.Flatten())
        self.head = nn.Linear(width * 36, num_classes)

    def forward(self, x):
        return self.head(self.body(x))


@pytest.mark.full
@pytest.mark.parametrize("kind", [NeuralClassifier, NeuralRegressor, NeuralFeatures])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(), on_skip=None, on_fail=None)
    assert len(results) > 40
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []


def test_defaults_learn_from_unscaled_data():
    x, y = WINE
    names = np.array(["a", "b", "c"])[y]
    assert NeuralClassifier(random_state=0).fit(x[::2], names[::2]).score(x[1::2], names[1::2]) > 0.93
    x, y = load_diabetes(return_X_y=True)
    assert NeuralRegressor(random_state=0, early_stopping=True).fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.42


def test_skipping_python_changes_nothing_and_the_steps_are_adams(monkeypatch):
    x, y = StandardScaler().fit_transform(WINE[0]), WINE[1]
    network = nn.Sequential(nn.Linear(13, 100), nn.ReLU(), nn.Linear(100, 3))
    calls, step = [], _fitting.Epochs._step
    monkeypatch.setattr(_fitting.Epochs, "_step", lambda *arguments: calls.append(0) or step(*arguments))
    quick = NeuralClassifier(network, max_iter=12, random_state=0).fit(x, y)
    assert len(calls) < 12
    whole = NeuralClassifier(network, max_iter=12, batch_size=178, alpha=0).fit(x, y)
    monkeypatch.setattr(_fitting, "is_plain", lambda _: False)
    assert np.array_equal(clone(quick).fit(x, y).predict_proba(x), quick.predict_proba(x))
    optimizer = torch.optim.Adam(network.parameters())
    for expected in whole.loss_curve_:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(torch.tensor(x).float()), torch.tensor(y))
        loss.backward()
        optimizer.step()
        assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_a_module_class_with_pictures_leaves_global_random_state_alone():
    x, y = load_digits(return_X_y=True)
    x, y = x[:600].reshape(-1, 1, 8, 8), y[:600]
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    model = NeuralClassifier(Small, module_params={"width": 4}, max_iter=25, random_state=1).fit(x, y)
    assert model.score(x, y) > 0.85 and model.module_.head.in_features == 144
    for twin in (clone(model).fit(x, y), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert np.array_equal(twin.predict_proba(x), model.predict_proba(x))
    NeuralClassifier(max_iter=1).fit(*WINE)
    assert before == (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())


def test_features_of_a_network_with_no_hidden_layer_are_its_inputs():
    features = NeuralFeatures(hidden_layer_sizes=(), max_iter=1).fit(*WINE)
    assert features.transform(WINE[0]) == pytest.approx(StandardScaler().fit_transform(WINE[0]), abs=1e-5)
    assert len(features.get_feature_names_out()) == WINE[0].shape[1]


def test_features_of_a_given_module_are_its_layer():
    network, x = Small(1, 3).eval(), np.random.default_rng(0).random((5, 1, 8, 8), np.float32)
    found = NeuralFeatures(network, "body.1").fit_transform(x, [0, 1, 2, 0, 1])
    np.testing.assert_allclose(found, network.body(torch.tensor(x)).detach().numpy(), atol=1e-6)


@pytest.mark.parametrize("jobs", [None, pytest.param(2, marks=pytest.mark.full)])
def test_in_a_pipeline_and_a_search(jobs):
    pipeline = make_pipeline(NeuralFeatures(max_iter=10, random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, {"neuralfeatures__activation": ["relu", "tanh"]}, cv=2, n_jobs=jobs).fit(*WINE)
    assert search.best_score_ > 0.9


def test_sparse_rows_give_the_dense_result():
    x, y = StandardScaler().fit_transform(WINE[0]).clip(0), WINE[1]
    model = NeuralClassifier(standardize=False, max_iter=8, random_state=0)
    np.testing.assert_allclose(
        clone(model).fit(sparse.csr_array(x), y).predict_proba(x), model.fit(x, y).predict_proba(x), atol=1e-5
    )


def test_partial_fit_goes_on_even_after_pickling():
    whole, model = NeuralClassifier(max_iter=4, random_state=0).fit(*WINE), NeuralClassifier(random_state=0)
    for _ in range(4):
        model = pickle.loads(pickle.dumps(model.partial_fit(*WINE, classes=[0, 1, 2])))
    assert model.loss_curve_ == whole.loss_curve_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": nn.Linear(13, 2)}, r"gives shape \(2,\) for each row, but the data needs \(3,\)"),
        ({"hidden_layer_sizes": (0,)}, "positive integers"),
        ({"learning_rate_init": 1e30}, "the loss became"),
        ({"module_params": {"width": 3}}, "needs `module` to be a class"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        NeuralClassifier(**options).fit(*WINE)
