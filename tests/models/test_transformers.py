"""BERT and GPT-2, against `transformers`."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import coldpress as cp
from coldpress import models
from coldpress.models._checkpoints import open_checkpoint

BERT = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
DISTILBERT = {"vocab_size": 40, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
GPT2 = {
    "vocab_size": 40,
    "n_embd": 16,
    "n_layer": 2,
    "n_head": 2,
    "n_positions": 12,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
IDS = np.array([[5, 6, 7, 8, 9, 10], [11, 12, 13, 1, 1, 1]])
MASK = (IDS != 1).astype(np.int64)


def saved(folder, architecture, settings):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    theirs = kind(kind.config_class(**settings)).eval()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    theirs.save_pretrained(folder)
    return theirs


def assert_same(ours, theirs, *inputs, atol=1e-4):
    with torch.no_grad(), cp.no_grad():
        names = ("input_ids", "attention_mask", "token_type_ids")
        expected = theirs(**dict(zip(names, map(torch.tensor, inputs))))[0].numpy()
        np.testing.assert_allclose(ours(*map(cp.tensor, inputs)).numpy(), expected, atol=atol, rtol=0)


@pytest.mark.parametrize("head", ["Model", "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM"])
@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta"])
def test_the_bert_family_matches(tmp_path, family, head):
    theirs = saved(tmp_path, family + head, (DISTILBERT if family == "DistilBert" else BERT) | {"num_labels": 3})
    ours = models.from_pretrained(tmp_path)
    assert_same(ours, theirs, IDS, MASK, *[IDS % 2] * (family == "Bert"))
    if family == "Bert":
        assert sorted(ours.state_dict()) == sorted(theirs.state_dict())


def test_padding_changes_nothing_for_bert():
    for pooling in ("cls", "mean"):
        config = models.BertConfig(**BERT, initializer_range=0.4, classifier_pooling=pooling)
        model = models.BertForSequenceClassification(config).eval()
        cp.testing.assert_close(model(cp.tensor(IDS), cp.tensor(MASK))[1:], model(cp.tensor(IDS[1:, :3])))


def test_another_head_keeps_the_encoder(tmp_path):
    theirs = saved(tmp_path, "BertForSequenceClassification", BERT | {"id2label": {0: "no", 1: "yes"}})
    assert models.from_pretrained(tmp_path).config.id2label == {0: "no", 1: "yes"}
    for options in ({"num_classes": 5}, {"head": "tokens", "num_classes": 2}):
        ours = models.from_pretrained(tmp_path, **options)
        assert ours.config.id2label is None and ours.classifier.out_features == options["num_classes"]
        assert ours.classifier.weight.abs().max() < 0.2
        assert_same(ours.bert, theirs.bert, IDS, MASK)
    encoder = models.from_pretrained(tmp_path, head="none")
    pooled = theirs.bert(torch.tensor(IDS)).pooler_output.detach().numpy()
    np.testing.assert_allclose(encoder.pooler(encoder(cp.tensor(IDS))).detach().numpy(), pooled, atol=1e-4)
    with pytest.raises(ValueError, match=r"lacks cls\.predictions"):
        models.from_pretrained(tmp_path, head="masked")


@pytest.mark.parametrize(
    "change",
    [
        {"position_embedding_type": "relative_key"},
        {"is_decoder": True},
        {"hidden_act": "mish"},
        {"num_attention_heads": 3},
        {"hidden_size": "16"},
        {"architectures": ["BertForQuestionAnswering"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, change):
    (tmp_path / "config.json").write_text(json.dumps(BERT | {"model_type": "bert"} | change))
    with pytest.raises(ValueError, match=f"{next(iter(change))}|QuestionAnswering"):
        models.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{}, {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False, "n_inner": 8}],
    ids=["usual", "unusual"],
)
def test_gpt2_matches(tmp_path, settings):
    theirs, ours = saved(tmp_path, "GPT2LMHeadModel", GPT2 | settings), models.from_pretrained(tmp_path)
    assert sorted(ours.state_dict()) == sorted(theirs.state_dict())
    assert_same(ours, theirs, IDS)
    assert_same(models.from_pretrained(tmp_path, head="none"), theirs.transformer, IDS)


def test_gpt2s_cache_and_padding_change_nothing():
    model = models.GPT2LMHeadModel(models.GPT2Config(**GPT2, initializer_range=0.4)).eval()
    ids, state = cp.tensor(IDS), ()
    whole = model(ids)
    for start, stop in ((0, 2), (2, 5), (5, 6)):
        logits, state = model.step(ids[:, start:stop], state)
        cp.testing.assert_close(logits, whole[:, stop - 1])
    cp.testing.assert_close(model(ids, cp.tensor(MASK))[1, :3], whole[1, :3])
    left, mask = cp.tensor([[1, 1, 11, 12, 13]]), cp.tensor([[0, 0, 1, 1, 1]])
    cp.testing.assert_close(model.step(left[:, 4:], model.step(left[:, :4], (), mask[:, :4])[1], mask)[0], whole[1:, 2])
    written = model.generate(ids, 9, temperature=0)  # past the context of 12
    assert written[:, 6:13].tolist() == model(written[:, :12])[:, 5:].argmax(2).tolist()
    assert written[:, 13:].tolist() == model(written[:, 7:14])[:, -2:].argmax(2).tolist()
    with pytest.raises(ValueError, match="up to 12 tokens, not 15"):
        model(written)


def test_a_tokenizer_from_a_list_of_words(tmp_path):
    with pytest.raises(ValueError, match=r"no tokenizer\.json, no vocab\.txt"):
        models.load_tokenizer(tmp_path)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncafe\n##s\n好\n", "utf-8")
    assert models.load_tokenizer(tmp_path).encode("Cafés [MASK] 好的").ids == [2, 5, 6, 4, 7, 1, 3]
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match="cannot be read"):
        models.load_tokenizer(tmp_path)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "openai-community/gpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "FacebookAI/roberta-base",
        "dslim/bert-base-NER",
    ],
)
def test_published_models_match(name, tmp_path):
    try:
        checkpoint = open_checkpoint(name)
    except ValueError as error:
        pytest.skip(str(error))
    text = "Zoë's café in 北京 doesn't open before 10:30, so we waited (again!) outside."
    ids = transformers.AutoTokenizer.from_pretrained(name)(text)["input_ids"]
    assert models.load_tokenizer(name).encode(text).ids == ids
    for file in filter(
        None, map(checkpoint.file, ["config.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "merges.txt"])
    ):
        shutil.copy(file, tmp_path)
    assert models.load_tokenizer(tmp_path).encode(text).ids == ids
    theirs = getattr(transformers, checkpoint.config["architectures"][0]).from_pretrained(name).eval()
    assert_same(models.from_pretrained(name), theirs, np.array([ids]), atol=1e-3)
