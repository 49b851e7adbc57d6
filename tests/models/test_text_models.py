"""The recurrent text models, against brute force and against themselves without padding."""

import itertools
import math

import numpy as np
import onnxruntime
import pytest

import coldpress as cp
from coldpress import models

TEXTS = [[3, 1, 4, 1, 5, 9], [2, 6], [5], [3, 5, 8, 9]]


def padded(rows, length):
    return cp.tensor([row + [0] * (length - len(row)) for row in rows])


def close(a, b):
    np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), atol=2e-5)


def shaken(model, std=0.7):
    for parameter in model.parameters():
        cp.nn.init.normal_(parameter, std=std)
    return model.eval()


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.LSTMClassifier(10, 3, 8, 8, num_layers=2),
        lambda: models.GRUClassifier(10, 3, 8, 8),
        lambda: models.CNNClassifier(10, 3, 8, 8),
    ],
    ids=["lstm", "gru", "cnn"],
)
def test_padding_does_not_change_a_classifiers_answer(build):
    model = shaken(build())
    together = model(padded([*TEXTS, []], 9))
    close(together[:4], cp.cat([model(cp.tensor([text])) for text in TEXTS]))
    close(together[4:], model(padded([[]], 1)))
    with_features = cp.stack([padded(TEXTS, 6), cp.zeros(4, 6, dtype=cp.int64)], 2)
    close(model(with_features), together[:4])


def test_both_directions_equal_a_packed_bidirectional_lstm():
    tagger = shaken(models.BiLSTMCRF(10, 3, 8, 8))
    lstm = cp.nn.LSTM(8, 8, batch_first=True, bidirectional=True)
    backwards = {f"{key}_reverse": value for key, value in tagger.encoder.backwards[0].state_dict().items()}
    lstm.load_state_dict(tagger.encoder.forwards[0].state_dict() | backwards)
    tokens, rnn = padded(TEXTS, 6), cp.nn.utils.rnn
    packed = rnn.pack_padded_sequence(tagger.embedding(tokens), list(map(len, TEXTS)), True, enforce_sorted=False)
    expected = tagger.output(rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True)[0])
    close(tagger(tokens)[tokens != 0], expected[tokens != 0])


def test_the_crf_agrees_with_brute_force():
    tagger, texts = shaken(models.BiLSTMCRF(10, 3, 8, 8), 1.0), [text[:4] for text in TEXTS]
    tokens, tags = padded([*texts, []], 5), cp.randint(3, (5, 5))
    likelihoods, best = tagger.log_likelihood(tokens, tags.masked_fill(tokens == 0, -100)), tagger.decode(tokens)
    start, end, moves = (x.detach().numpy() for x in (tagger.crf.start, tagger.crf.end, tagger.crf.transitions))
    for row, text in enumerate(texts):
        emitted = tagger(cp.tensor([text]))[0].detach().numpy()
        scores = {
            path: start[path[0]]
            + emitted[range(len(path)), path].sum()
            + moves[path[:-1], path[1:]].sum()
            + end[path[-1]]
            for path in itertools.product(range(3), repeat=len(text))
        }
        expected = scores[tuple(tags[row, : len(text)].tolist())] - np.logaddexp.reduce(list(scores.values()))
        assert likelihoods[row].item() == pytest.approx(expected, abs=1e-4)
        assert best[row].tolist() == [*max(scores, key=scores.get), *[-1] * (5 - len(text))]
    assert likelihoods[4].item() == 0 and best[4].tolist() == [-1] * 5


def test_the_crfs_gradient_and_forbidden_transitions():
    crf, mask = shaken(models.CRF(3)).double(), cp.tensor([[True, True, True], [True, False, False]])
    tags, emissions = cp.tensor([[0, 2, 1], [1, 0, 0]]), cp.randn(2, 3, 3, dtype=cp.float64, requires_grad=True)
    assert cp.autograd.gradcheck(lambda x: crf.log_likelihood(x, tags, mask), (emissions,))
    crf.transitions.data[0, 2] = -math.inf
    wanted = cp.nn.functional.one_hot(tags, 3) * 100.0
    assert crf.decode(wanted.double(), mask)[0, :2].tolist() != [0, 2]


def test_padding_does_not_change_a_translation():
    model, targets = shaken(models.Seq2Seq(10, 7, 8, 8), 0.5), [[1, 3, 4], [1], [1, 5], [1, 6, 6]]
    together = model(padded(TEXTS, 8), padded(targets, 4))
    for row, (text, target) in enumerate(zip(TEXTS, targets)):
        close(together[row, : len(target)], model(cp.tensor([text]), cp.tensor([target]))[0])
    assert model(padded([[]], 2), padded([[1]], 1)).isfinite().all()


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_is_exhaustive_search(penalty):
    model, start, end = shaken(models.Seq2Seq(10, 5, 8, 8)), 1, 2
    bodies = [list(body) for length in range(4) for body in itertools.product((3, 4), repeat=length)]
    every = [(body + [end])[:3] for body in bodies]
    found, scores = model.beam_search(padded(TEXTS[:2], 6), start, end, 3, beam_size=20, length_penalty=penalty)
    for row, text in enumerate(TEXTS[:2]):
        logs = model(cp.tensor([text] * len(every)), padded([[start, *each[:-1]] for each in every], 3)).log_softmax(2)
        chosen = logs.gather(2, padded(every, 3).unsqueeze(2)).squeeze(2) * (padded(every, 3) != 0)
        expected, order = (chosen.sum(1) / cp.tensor([len(each) for each in every]) ** penalty).sort(descending=True)
        assert found[row, : len(every)].tolist() == padded(every, 3)[order].tolist()
        close(scores[row, : len(every)], expected)
        assert scores[row, len(every) :].isneginf().all()


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_recurrent_language_model_steps_as_it_reads(cell):
    model, tokens = shaken(models.RecurrentLanguageModel(10, 8, 8, 2, cell=cell)), cp.tensor(TEXTS[:1])
    first, state = model.step(tokens[:, :5])
    close(cp.stack([first, model.step(tokens[:, 5:], state)[0]], 1), model(tokens)[:, 4:])
    written = model.generate(tokens, 4, temperature=0)
    assert written[0, 6:].tolist() == model(written)[0, 5:-1].argmax(1).tolist()


class Fixed(models.LanguageModel):
    def step(self, tokens, state=()):
        return cp.tensor([0.15, 0.5, 0.05, 0.3]).log().expand(len(tokens), 4), state


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [15, 50, 5, 30]),
        ({"temperature": 0.5}, [225, 2500, 25, 900]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"top_k": 3}, [15, 50, 0, 30]),
        ({"top_k": 99}, [15, 50, 5, 30]),
        ({"top_p": 0.7}, [0, 50, 0, 30]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"banned": [1]}, [15, 0, 5, 30]),
    ],
)
def test_sampling_follows_the_distribution(options, expected):
    drawn = next(Fixed().stream(cp.zeros(8000, 1, dtype=cp.int64), **options))
    shares, expected = np.bincount(drawn.view(-1).numpy(), minlength=4) / 8000, np.divide(expected, sum(expected))
    np.testing.assert_allclose(shares, expected, atol=0.02)
    assert not shares[expected == 0].any()


def test_generating_stops_at_the_end_token_and_checks_its_settings():
    written = Fixed().generate(cp.zeros(4, 1, dtype=cp.int64), 500, eos_token_id=1)
    assert written.shape[1] < 50 and all(set(row[row.index(1) :]) == {1} for row in written.tolist())
    for options in ({"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"temperature": math.nan}):
        with pytest.raises(ValueError, match="expected temperature"):
            Fixed().stream(written, **options)


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        (lambda: models.GRUClassifier(10, 3, 8, 8), 1),
        (lambda: models.CNNClassifier(10, 3, 8, 8), 1),
        (lambda: models.BiLSTMCRF(10, 3, 8, 8), 1),
        (lambda: models.Seq2Seq(10, 10, 8, 8), 2),
        (lambda: models.RecurrentLanguageModel(10, 8, 8), 1),
        (lambda: models.BertForSequenceClassification(models.BertConfig(10, 8, 1, 2, 8, classifier_pooling="mean")), 2),
        (lambda: models.GPT2LMHeadModel(models.GPT2Config(10, 16, 8, 1, 2)), 2),
    ],
    ids=["gru", "cnn", "tagger", "seq2seq", "recurrent", "bert", "gpt2"],
)
def test_a_model_exports_with_a_free_batch_and_length(build, arguments, tmp_path):
    model, path, free = shaken(build(), 0.3), tmp_path / "model.onnx", {0: "batch", 1: "length"}
    cp.onnx.export(model, (padded(TEXTS[:2], 6),) * arguments, path, dynamic_shapes=[free] * arguments)
    session, tokens = onnxruntime.InferenceSession(path), padded(TEXTS, 9)
    result = session.run(None, {each.name: tokens.numpy() for each in session.get_inputs()})[0]
    real = tokens != 0 if result.ndim == 3 else slice(None)
    close(cp.tensor(result)[real], model(*[tokens] * arguments)[real])
