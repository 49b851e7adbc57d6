"""Training on text, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from click.testing import CliRunner
from support import texts
from support.commands import command, trained

import coldpress as cp
from coldpress import models
from coldpress._cli.main import main
from coldpress._tasks import jobs
from coldpress._tasks.language import entities, plain, segmenting, sequences, vocabularies

SAMPLES = Path(__file__).parents[1] / "samples"
VERSE = "".join(f"The {a} sat on the {b}.\n\n" for _ in range(30) for a in ("cat", "dog") for b in ("mat", "log"))
OWN = """
import coldpress as torch

class Tokens(torch.nn.Module):
    def __init__(self, vocab_size, num_classes):
        super().__init__()
        self.table = torch.nn.Embedding(vocab_size, num_classes)
        torch.nn.init.zeros_(self.table.weight)

    def forward(self, tokens):
        return self.table(tokens)

class Bag(Tokens):
    def forward(self, tokens):
        return (self.table(tokens) * (tokens != 0).unsqueeze(2)).sum(1)

class Pair(Tokens):
    def forward(self, source, target):
        return self.table(target)
"""


def records(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def refused(*arguments, code=1):
    result = command(*arguments)
    assert result.exit_code == code, result.output
    return result.stderr


@pytest.fixture
def reviews(tmp_path):
    return texts.write_rows(tmp_path / "reviews.tsv", texts.reviews(160), "review\tverdict\n")


@pytest.fixture
def tagged(tmp_path):
    return texts.write_tagged(tmp_path / "names.conll", texts.sentences(160))


@pytest.fixture
def verse(tmp_path):
    (tmp_path / "verse.txt").write_text(VERSE)
    return tmp_path / "verse.txt"


@pytest.fixture
def own(tmp_path):
    (tmp_path / "net.py").write_text(OWN)
    return tmp_path / "net.py"


def checkpoint(folder, model, kind):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(vars(model.config) | {"model_type": kind}))
    cp.safetensors.save_file(model.state_dict(), folder / "model.safetensors")
    return folder


@pytest.fixture
def bert(tmp_path):
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "great",
        "lovely",
        "好",
        "awful",
        "broken",
        "差",
        "paris",
        "new",
        "york",
    ]
    words += ["lima", "left", "flew", "to", "saw", ".", *"abdeilmnor", *(f"##{letter}" for letter in "abdeilmnor")]
    config = models.BertConfig(len(words), 16, 1, 2, 16, max_position_embeddings=20, initializer_range=0.1)
    folder = checkpoint(tmp_path / "bert", models.BertModel(config), "bert")
    (folder / "vocab.txt").write_text("\n".join(words), "utf-8")
    return folder


@pytest.fixture
def gpt2(tmp_path):
    from tokenizers.pre_tokenizers import ByteLevel

    config = models.GPT2Config(257, 16, 16, 1, 2, initializer_range=0.3, bos_token_id=256, eos_token_id=256)
    folder = checkpoint(tmp_path / "gpt2", models.GPT2LMHeadModel(config), "gpt2")
    pieces = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


def test_words_in_any_script():
    words = vocabularies.words_of("I can\u2019t\uff0c用\uff49Phone 12! हिंदी")
    assert words == ["i", "can't", ",", "用", "iphone", "12", "!", "हिंदी"]
    lengths = sorted({sequences.rounded(length) for length in range(200)})
    assert lengths == [8, 16, 24, 32, 48, 64, 96, 128, 192, 256]
    assert all(sequences.rounded(length) >= length for length in range(600))


def test_an_alphabet_gives_the_text_back():
    alphabet, text = vocabularies.Alphabet.fitted(["the cat  saw 12 猫\n"] * 5, 100, 100), "the cats saw 21  the 猫\n"
    assert alphabet.decode(alphabet.encode(text).tolist()) == text and len(alphabet.encode(text)) < len(text)
    assert alphabet.unknown("a dog") == "dog"


def test_entities_and_their_scores():
    assert entities.entities(["B-A", "I-A", "B-A", "O", "I-B", "I-A"]) == [
        ("A", 0, 2),
        ("A", 2, 3),
        ("B", 4, 5),
        ("A", 5, 6),
    ]
    assert entities.entities(list("BMESBE")) == [("", 0, 3), ("", 3, 4), ("", 4, 6)]
    found = entities.entity_metrics([["B-A", "I-A", "B-B"]], [["B-A", "B-A", "B-B"]])
    assert found == pytest.approx({"entity_f1": 0.4, "entity_precision": 1 / 3, "entity_recall": 0.5})
    assert not entities.marks_entities(["IN", "NN"])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Ann (of the U.S.) won't pay 1,500.", "Ann ( of the U.S . ) won't pay 1,500 ."),
        ("Mr. Li left .", "Mr. Li left ."),
        ("研究生命起源。", "研究 生命 起源 。"),
        ("研究生 命", "研究生 命"),
    ],
)
def test_typed_sentences_are_cut_into_tokens(text, tokens):
    assert segmenting.tokens_of(text, {"研究", "研究生", "生命", "起源"}) == tokens.split()


@pytest.mark.parametrize("length", [1, 3, 8, 9, 14, 15, 40])
def test_each_character_of_a_passage_is_scored_once(length):
    alphabet, text = vocabularies.Alphabet.fitted([VERSE], 100), VERSE[:length]
    passage = plain._Passage(alphabet, text, 8)
    targets = passage.batch(np.arange(len(passage)), None)[1]
    assert alphabet.decode(targets[targets >= 0].tolist()) == text


@pytest.mark.parametrize("model", ["lstm", pytest.param("gru", marks=pytest.mark.full), "cnn"])
def test_labelled_text(reviews, tmp_path, model):
    run = tmp_path / "run"
    assert trained(reviews, run, "--model", model, "--epochs", 12)["test_accuracy"] > 0.95
    found = records("predict", run, "A lovely day", "这个太差", "\U0001f600", "awful " * 2000)
    assert [record["class"] for record in (*found[:2], found[3])] == ["good", "bad", "bad"]
    alone = cp.load_model(run).run.predict(["A lovely day"])[0]
    assert alone["probability"] == pytest.approx(found[0]["probability"], abs=1e-5)
    assert records("evaluate", run, reviews)[0]["accuracy"] > 0.95


def test_repeats_stay_in_one_split(tmp_path):
    """The labels are noise, so only a repeat of a training example could be got right for sure."""
    rows = [(f"the item {n}" + " please" * (n % 3), "ab"[n * n % 7 % 2]) for n in range(100)]
    data = texts.write_rows(tmp_path / "data.tsv", rows + [(text.upper(), label) for text, label in rows] * 2)
    result = command("train", "--data", data, "--out", tmp_path / "run", "--task", "text", "--epochs", 6)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert "Repeats of other examples: 200" in result.output
    assert metrics["examples"] == {"train": 210, "validation": 30, "test": 60} and metrics["test_accuracy"] < 0.9


def test_what_predict_takes(tmp_path, monkeypatch):
    run = SAMPLES / "run-v2-text"
    monkeypatch.chdir(tmp_path)
    Path("lines.txt").write_text("It was great\n\nIt was awful\n")
    Path("table.csv").write_text("id;review\n1;It was great\n2;It was awful\n")
    piped = CliRunner().invoke(
        main, ["predict", str(run), "-", "--json"], input="酒店很好\r\n酒店太差\r\n".encode("gbk")
    )
    for found in (
        records("predict", run, "lines.txt"),
        records("predict", run, "table.csv"),
        map(json.loads, piped.stdout.splitlines()),
    ):
        assert [record["class"] for record in found] == ["good", "bad"]
    for mistyped in ("line.txt", "my lines.CSV", "lines.txtt", "./lines", f"{tmp_path.name}/", f"../{tmp_path.name}/x"):
        assert "there is no such file" in refused("predict", run, mistyped)
    assert len(records("predict", run, "good/bad", "5/5", "amazon.com", "x" * 5000)) == 4
    assert "Warning: Only the first 512 tokens" in command("predict", run, "so " * 600).stderr
    assert "a text is empty" in refused("predict", run, " ")
    with pytest.raises(ValueError, match="takes texts, not"):
        cp.load_model(run).run.predict([3])


@pytest.mark.parametrize("form", ["table", "csv"])
def test_text_that_the_locale_lacks_is_escaped(form):
    result = CliRunner(charset="cp1252").invoke(
        main, ["predict", str(SAMPLES / "run-v2-text"), "很好", "--format", form]
    )
    assert result.exit_code == 0 and "\\u5f88\\u597d" in result.stdout


class Stopping:
    """A watcher that asks for a stop after some steps."""

    stop_requested = interruptible = False

    def __init__(self, steps):
        self.steps = steps
        self.say = self.finished_epoch = lambda *_: None

    def stepped(self, *_):
        self.steps -= 1
        self.stop_requested = self.steps == 0


@pytest.fixture
def pairs(tmp_path):
    return texts.write_rows(tmp_path / "pairs.tsv", [(f"May {n}, 1999", f"1999-05-{n:02}") for n in range(70)])


@pytest.fixture
def table(tmp_path):
    return texts.write_rows(tmp_path / "table.tsv", [(str(n / 7), str(n * n / 9)) for n in range(70)], "x\ty\n")


@pytest.mark.parametrize("fixture", ["reviews", "verse", "tagged", "pairs", "table"])
def test_resuming_is_exact(fixture, request, tmp_path):
    given = {"data": str(request.getfixturevalue(fixture)), "epochs": 3}
    jobs.train(tmp_path / "whole", given, Stopping(-1))
    assert jobs.train(tmp_path / "parts", given, Stopping(8))["status"] == "interrupted"
    jobs.train(tmp_path / "parts", given, Stopping(-1), resume=True)
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in ("whole", "parts")}) == 1


def test_tied_weights_are_stored_once(verse, tmp_path):
    trained(verse, tmp_path / "run", "--model", "gpt", "--epochs", 1)
    trained(verse, tmp_path / "run", "--resume", "--epochs", 2)
    for name in ("model", "checkpoint"):
        assert b"lm_head" not in (tmp_path / "run" / f"{name}.safetensors").read_bytes()
    model = cp.load_model(tmp_path / "run")
    assert model.lm_head.weight is model.transformer.wte.weight


def test_texts_from_frames_and_files(reviews, tmp_path):
    trained(reviews, tmp_path / "run", "--epochs", 1)
    run, two = cp.load_model(tmp_path / "run").run, ["It was great.", "It was awful."]
    assert run.predict(pandas.DataFrame({"id": [1, 2], "review": two})) == run.predict(two)
    (tmp_path / "lines.txt").write_text("")
    assert "holds nothing" in refused("predict", tmp_path / "run", tmp_path / "lines.txt")
    (tmp_path / "lines.txt").write_text("\n".join(two))
    rows = command("predict", tmp_path / "run", two[0], tmp_path / "lines.txt", "--csv").stdout.splitlines()
    assert [row.count(",") for row in rows] == [4] * 4
    assert [each["prompt"] for each in records("generate", SAMPLES / "run-v2-pairs", tmp_path / "lines.txt")] == two
    assert records("generate", SAMPLES / "run-v2-plain", tmp_path / "lines.txt")[0]["prompt"] == "\n".join(two)


def test_an_unknown_label_is_named_and_counted(tmp_path):
    rows = [*texts.reviews(20), ("The film was on day 3.", "meh")]
    result = command("evaluate", SAMPLES / "run-v2-text", texts.write_rows(tmp_path / "more.tsv", rows), "--json")
    assert "line 21 has the class 'meh'" in result.stderr and json.loads(result.stdout)["skipped"] == 1


def test_choices_that_do_not_fit_are_refused(reviews, gpt2, tmp_path):
    train = ("train", "--out", tmp_path / "run", "--data")
    assert "the choices are: lstm, gru, cnn" in refused(*train, reviews, "--model", "resnet18")
    assert "is a model of type 'gpt2'" in refused(*train, reviews, "--pretrained", gpt2)
    assert "leave out --model" in refused(*train, reviews, "--pretrained", gpt2, "--model", "gru")
    one = texts.write_rows(tmp_path / "one.tsv", [(text, "good") for text, _ in texts.reviews(30)])
    assert "only the class 'good'" in refused(*train, one, "--task", "text")
    dates = texts.write_rows(tmp_path / "dates.tsv", texts.dates(50))
    assert "--pretrained is not implemented for the task 'pairs'" in refused(*train, dates, "--pretrained", gpt2)
    (tmp_path / "short.txt").write_text("Too short.")
    assert "only 10 characters" in refused(*train, tmp_path / "short.txt")


def test_tagged_tokens(tagged, tmp_path):
    run = tmp_path / "run"
    metrics = trained(tagged, run, "--epochs", 6)
    assert min(metrics["test_accuracy"], metrics["test_entity_f1"]) > 0.95
    (found,) = records("predict", run, "Lena flew to New York.")
    assert found["entities"] == [{"text": "Lena", "type": "PER"}, {"text": "New York", "type": "LOC"}]
    assert "Lena/B-PER saw/O Lima/B-LOC ./O" in command("predict", run, "Lena saw Lima.").stdout
    assert records("evaluate", run, tagged)[0]["entity_f1"] > 0.95


def test_a_long_sentence_gets_all_its_tags():
    (found,) = cp.load_model(SAMPLES / "run-v2-tags").run.predict([["Lena", "saw", "Lima", "."] * 33])
    assert len(found["tags"]) == 132 and found["tags"][:3] == ["B-PER", "O", "B-LOC"]


def test_pairs(tmp_path):
    rows = [(f"{n} {unit}", f"{unit[0]}{n % 10}") for n in range(100) for unit in ("kg", "m")]
    data, run = texts.write_rows(tmp_path / "pairs.tsv", rows), tmp_path / "run"
    metrics = trained(data, run, "--task", "pairs", "--epochs", 12)
    assert metrics["test_accuracy"] > 0.9 and records("evaluate", run, data)[0]["accuracy"] > 0.9
    assert records("predict", run, "37 kg")[0]["target"] == "k7" == command("generate", run, "37 kg").stdout.strip()
    found = records("generate", run, "37 kg", "--samples", 3)
    assert len({each["target"] for each in found}) == 3 and found[0]["probability"] > found[1]["probability"]
    assert "--temperature does not apply" in refused("generate", run, "37 kg", "--temperature", 1, code=2)
    assert "needs a PROMPT" in refused("generate", run, code=2)


@pytest.mark.parametrize("model", ["lstm", *(pytest.param(name, marks=pytest.mark.full) for name in ("gru", "gpt"))])
def test_plain_text(verse, tmp_path, model):
    run = tmp_path / "run"
    assert trained(verse, run, "--model", model, "--epochs", 20)["test_loss"] < 0.4
    assert command("generate", run, "The cat s", "--temperature", 0, "--length", 10).stdout == "The cat sat on the \n"
    usual, odd = records("predict", run, "The dog sat on the m", "Ten dogs met")
    assert usual["continuation"] == "at." and usual["loss"] < odd["loss"]
    assert records("evaluate", run, verse)[0]["loss"] < 0.4


def test_generating():
    run = SAMPLES / "run-v2-plain"
    options = ("generate", run, "The", "--length", 30, "--temperature", 2, "--samples", 2)
    first = records(*options)
    assert [len(each["continuation"]) for each in first] == [30, 30] and first[0] != first[1]
    assert records(*options, "--seed", first[0]["seed"]) == first != records(*options)
    shown = command(*options, "--seed", first[0]["seed"]).stdout
    assert shown == "\n\n---\n\n".join("The" + each["continuation"] for each in first) + "\n"
    greedy = [command("generate", run, "--length", 20, *each).stdout for each in (("--temperature", 0), ("--top-k", 1))]
    assert greedy[0] == greedy[1]
    result = command("generate", run, "猫\x1b[2J", "--length", 1)
    assert "never saw these characters: 猫" in result.stderr and "\x1b" not in result.output
    assert "not a finite number" in refused("generate", run, "--temperature", "nan", code=2)
    assert "writes no text" in refused("generate", SAMPLES / "run-v2-text")
    assert "does not exist" in refused("generate", SAMPLES / "run-v2-plan")


def test_a_run_from_bert_needs_its_checkpoint_no_more(reviews, tagged, bert, tmp_path):
    options = ("--pretrained", bert, "--lr", 0.003, "--epochs", 20)
    assert trained(reviews, tmp_path / "text", *options)["test_accuracy"] > 0.9
    assert trained(tagged, tmp_path / "tags", *options)["test_entity_f1"] > 0.9
    shutil.rmtree(bert)
    assert records("evaluate", tmp_path / "text", reviews)[0]["accuracy"] > 0.9
    assert "Only the first 20 tokens" in command("predict", tmp_path / "text", "awful " * 50).stderr
    short, long = records("predict", tmp_path / "tags", "Lena saw Lima.", "Lena saw Lima. " * 9)
    assert short["tags"] == ["B-PER", "O", "B-LOC", "O"] and len(long["tags"]) == 36


def test_gpt2_writes_and_is_fine_tuned(gpt2, tmp_path):
    assert command("generate", gpt2, "你好", "--length", 20, "--seed", 1).stdout.startswith("你好")
    (tmp_path / "verse.txt").write_text("床前明月光。\n\n" * 60, "utf-8")
    trained(tmp_path / "verse.txt", tmp_path / "run", "--pretrained", gpt2, "--lr", 0.02, "--epochs", 8)
    shutil.rmtree(gpt2)
    (found,) = records("generate", tmp_path / "run", "床前", "--length", 10, "--temperature", 0)
    assert found["continuation"] == "明月光"  # three bytes each, and the first byte of the stop is held back


def test_a_network_of_ones_own(reviews, tagged, verse, own, tmp_path):
    options = ("--lr", 0.2, "--epochs", 6, "--model")
    pairs = texts.write_rows(tmp_path / "pairs.tsv", [(f"word {n}", "abc") for n in range(99)])
    assert trained(reviews, tmp_path / "text", *options, f"{own}:Bag")["test_accuracy"] > 0.9
    assert trained(tagged, tmp_path / "tags", *options, f"{own}:Tokens")["test_accuracy"] > 0.9
    assert trained(verse, tmp_path / "plain", *options, f"{own}:Tokens")["test_loss"] < 1.5
    assert trained(pairs, tmp_path / "pairs", "--task", "pairs", *options, f"{own}:Pair")["test_accuracy"] == 1
    own.unlink()
    assert records("predict", tmp_path / "text", "lovely")[0]["class"] == "good"
    assert records("predict", tmp_path / "tags", "saw Lima")[0]["tags"] == ["O", "B-LOC"]
    assert command("generate", tmp_path / "plain", "T", "--length", 3, "--temperature", 0).stdout == "The \n"
    assert command("generate", tmp_path / "pairs", "word").stdout == "abc\n"


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("text", "The film was lovely", {"class": "good"}),
        ("tags", "Lena left Paris.", {"tags": ["B-PER", "O", "B-LOC", "O"]}),
        ("pairs", "37 kg", {"target": "k7"}),
        ("plain", "The cat sat on the l", {"continuation": "og."}),
    ],
)
def test_stored_runs_open_and_damage_is_named(kind, text, expected, tmp_path):
    run = shutil.copytree(SAMPLES / f"run-v2-{kind}", tmp_path / "run")
    assert expected.items() <= records("predict", run, text)[0].items()
    (run / "vocabulary.json").write_text('["a"]')
    assert "does not fit" in refused("predict", run, text)
    (run / "vocabulary.json").write_text("[1")
    assert "vocabulary.json is damaged" in refused("predict", run, text)


def test_an_accent_is_the_same_however_it_is_stored():
    whole, apart = "Ao\u00fbt", "Aou\u0302t"
    alphabet = vocabularies.Alphabet.fitted([apart], 10)
    assert alphabet.decode(alphabet.encode(apart)) == alphabet.decode(alphabet.encode(whole)) == whole
    assert not alphabet.unknown(apart) and len(set(vocabularies.with_affixes([whole, apart]))) == 1
