"""The reply metrics and their intervals, against values worked out by hand or by other code."""

import gzip
import json
import math
import random
import tracemalloc
import unicodedata

import numpy as np
import pytest
import sacrebleu
from scipy import stats

import vhred_jax
from tests.support import chats, letters, vhred, write_jsonl
from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.corpus.vectors import load_vectors
from vhred_jax.corpus.words import count_words, words_of
from vhred_jax.evaluation.estimates import Aggregator, estimate, paired_difference


def written(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Well, I don't e-mail (much)...", "Well , I don't e-mail ( much ) ..."),
        ("it costs $3.50 , <unk> !", "it costs $ 3.50 , <unk> !"),
        ("你好，OK नमस्ते,", "你 好 ， OK नमस्ते ,"),
    ],
)
def test_words(text, words):
    assert words_of(text) == words.split()


def test_the_embedding_metrics(tmp_path):
    vectors = written(tmp_path / "v.txt", "a 1 0", "b 0 2", "c -3 4", "d 3 0", "nil 0 0")
    replies, references = ["A b b unknown", "unknown nil", "a", "c d"], ["c", "a", "unknown", "a b"]
    figures = vhred_jax.score_replies(replies, references, vectors=vectors)
    # The second pair scores 0 and the third is skipped. In the last, 3 and -3 tie for the extreme.
    average = [13 / (5 * 17**0.5), 0, 2 / 5**0.5]
    greedy = [((-0.6 + 0.8 + 0.8) / 3 + 0.8) / 2, 0, ((0.8 + 1) / 2 + (1 + 0.8) / 2) / 2]
    extrema = [1 / 5**0.5, 0, 11 / (5 * 5**0.5)]
    found = [figures[f"embedding_{name}"] for name in ("average", "greedy", "extrema")]
    assert found == pytest.approx(np.mean([average, greedy, extrema], axis=1))
    assert figures["vectors"] == "from v.txt"


def test_length_and_entropy_under_the_training_text(tmp_path):
    write_jsonl(tmp_path / "data/train.jsonl", [["a a A", "b b a"], ["c,", "c"]])
    write_jsonl(tmp_path / "data/validation.jsonl", [["new new", "new"]])
    figures = vhred_jax.score_replies(["a B", "", "new ,"], ["a"] * 3, data=tmp_path / "data")
    bits = math.log2(9 / 4) + math.log2(9 / 2) + 2 * math.log2(9)
    names = ("length_words", "entropy_bits_per_word", "entropy_bits_per_reply")
    assert [figures[name] for name in names] == pytest.approx([4 / 3, bits / 4, bits / 3])
    assert figures["vectors"] == "fitted on the training text"


def test_fitted_vectors_know_which_words_are_alike(corpus_file):
    alike, unlike = (vhred_jax.score_replies([word], ["tea"], data=corpus_file) for word in ("chess", "never"))
    assert alike["embedding_average"] > 0.4 > 0.1 > unlike["embedding_average"]


def test_distinct_repetition_and_the_commonest_reply():
    figures = vhred_jax.score_replies([["a b a b a", "a c"], ["A c", ""]], ["x", "y"])
    expected = {
        "distinct_1": 3 / 9,
        "distinct_2": 3 / 6,
        "distinct_1_within_reply": (2 / 5 + 1 + 1 + 0) / 4,
        "distinct_2_within_reply": (2 / 4 + 1 + 1 + 0) / 4,
        "distinct_1_across_samples": (3 / 7 + 1) / 2,
        "distinct_2_across_samples": (3 / 5 + 1) / 2,
        "repetition_rate": 1 / 4,
        "commonest_reply_share": 2 / 4,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert vhred_jax.score_replies(["a"], ["a"])["distinct_1_across_samples"] is None


def test_distinct_replies_is_the_median_over_contexts():
    replies = [list("aAaa"), list("abcd"), list("abab"), list("aaaa"), list("abcd"), ["alone"]]
    figure = vhred_jax.score_replies(replies, ["x"] * 6).figures["distinct_replies"]
    assert (figure.value, figure.interval) == (2, (1, 4))
    assert vhred_jax.score_replies(["a"], ["a"])["distinct_replies"] is None


@pytest.mark.parametrize("count", [1, 3])
def test_corpus_bleu_is_sacrebleus(count):
    turns = [turn.capitalize() for dialogue in chats(60) for turn in dialogue]
    replies, *references = (random.Random(seed).sample(turns, 100) for seed in range(count + 1))
    figures, metric = vhred_jax.score_replies(replies, list(zip(*references, strict=True))), sacrebleu.BLEU()
    assert figures["bleu"] == pytest.approx(metric.corpus_score(replies, references).score)
    assert (figures["bleu"] > 1, figures["bleu_signature"]) == (True, str(metric.get_signature()))


def test_multi_reference_bleu():
    replies, references = [["a b c", "a a", ""], ["I don’t know."]], [["a b c", "a b d e"], ["i do n't know ."]]
    figures = vhred_jax.score_replies(replies, references)
    abc_to_abde = math.exp(1 - 4 / 3) * (2 / 3 * 2 / 3 * 1 / 2) ** (1 / 3)
    aa_to_abc = math.exp(1 - 3 / 2) * (1 / 2 * 1 / 2 * 1) ** (1 / 3)
    precision, recall = ((1 + aa_to_abc + 0) / 3 + 1) / 2, ((1 + abc_to_abde) / 2 + 1) / 2
    found = [figures[f"multi_bleu_{name}"] for name in ("precision", "recall", "f1")]
    assert found == pytest.approx([precision, recall, stats.hmean([precision, recall])])


def test_intervals_and_paired_tests_agree_with_students():
    rng = np.random.default_rng(0)
    first = rng.normal(size=400)
    second = first + rng.normal(0.004, 0.05, 400)
    aggregator = Aggregator(
        np.repeat(np.arange(400), 5), 400, {}
    )  # five equal replies a dialogue tell no more than one
    ours, theirs = (estimate({"mean": aggregator.mean(np.repeat(each, 5))})["mean"] for each in (second, first))
    assert ours.interval == pytest.approx(tuple(stats.ttest_1samp(second, 0).confidence_interval()), abs=0.012)
    difference, student = paired_difference(ours, theirs), stats.ttest_rel(second, first)
    assert difference.interval == pytest.approx(tuple(student.confidence_interval()), abs=6e-4)
    assert difference.p_value == pytest.approx(student.pvalue, abs=0.04)
    assert paired_difference(ours, ours).p_value == 1
    assert paired_difference(ours, estimate({"mean": aggregator.given(other=1).mean(1.0)})["mean"]) is None


def test_the_interval_of_distinct_ngrams_has_the_spread_of_fresh_samples():
    def distinct(seed):
        replies = [" ".join(f"w{n}" for n in row) for row in np.random.default_rng(seed).zipf(1.3, (150, 6))]
        return replies, len({word for reply in replies for word in reply.split()}) / 900

    replies, value = distinct(0)
    low, high = vhred_jax.score_replies(replies, ["w1"] * 150).figures["distinct_1"].interval
    assert low < value < high
    assert high - low == pytest.approx(2 * 1.96 * np.std([distinct(seed)[1] for seed in range(100)]), rel=0.3)


def test_fingerprints_follow_what_a_figure_depends_on(tmp_path):
    def prints(replies, references, **more):
        return vhred_jax.score_replies(replies, references, **more).to_dict()["fingerprints"]

    usual = prints(["a", "b"], ["a b", "b"])
    assert prints(["b", "b a"], ["a b", "b"]) == usual
    assert not set(prints(["a", "b"], ["a b", "a"]).values()) & set(usual.values())
    changed = prints(["a", "b"], ["a b", "b"], vectors=written(tmp_path / "v.txt", "a 1 0", "b 0 1"))
    assert {name.split("_")[0] for name in usual if usual[name] != changed[name]} == {"embedding"}


REPLIES, REFERENCES = ["Ça va, £5", "", "NA", "[laughs] yes"], ["ça va", "no", "None", "yes"]


@pytest.mark.parametrize(
    "content",
    [
        "\r\n".join([*REPLIES, "", ""]).encode("utf-8-sig"),
        "\n".join(REPLIES).encode("utf-16"),
        "\n".join(REPLIES).encode("cp1252"),
        json.dumps(REPLIES, indent=1).encode(),
        "\n\n".join(json.dumps({"Reply": each}) for each in REPLIES).encode(),
        "\n".join(json.dumps({"context": ["x"], "replies": [each]}) for each in REPLIES).encode(),
    ],
)
def test_files_of_replies_as_people_save_them(tmp_path, content):
    (tmp_path / "replies").write_bytes(content)
    flags = [f"--replies={tmp_path}/replies", f"--references={written(tmp_path / 'true', *REFERENCES)}"]
    expected = json.loads(json.dumps(vhred_jax.score_replies(REPLIES, REFERENCES).to_dict()))
    assert vhred("score", *flags, "--json").json() == expected


def test_files_that_do_not_pair_are_refused(tmp_path):
    def score(*replies, references=("a", "b")):
        files = written(tmp_path / "replies", *replies), written(tmp_path / "true", *references)
        return vhred("score", f"--replies={files[0]}", f"--references={files[1]}")

    score("a", "", "b").assert_refused("3 replies (counting 1 empty lines)", "2 references")
    score("", "").assert_refused("replies is empty")
    score('{"replies": ["a"]}', '{"replies": 3}').assert_refused("replies:2")
    score("header", "a", "b", references=("a", "b", "")).assert_refused("3 replies", "2 references")
    score('{"response": "a", "prediction": "b"}').assert_refused('both "response" and "prediction"')
    score("b", references=["a __eou__ b __eou__"]).assert_refused("--format=markers or --format=text")
    score("b", "d", references=['["a", "b"]', '["c", "d"]']).assert_refused("true:1", "--format=json")
    dialogue = ['{"turns": ["a", "b", "c"]}']
    assert "last turn" in score("c", "", references=dialogue).err
    score('{"context": ["x", "y"], "replies": ["d"]}', references=dialogue).assert_refused("another context")
    score("a", "b", "c", references=dialogue).assert_refused("needs 1 for", "or 2 for")
    score('{"context": ["a", "b", "c"], "replies": ["d"]}', references=dialogue).assert_refused(
        "--contexts=before_last"
    )


def test_which_pairs_count_does_not_depend_on_the_system(tmp_path):
    true = written(tmp_path / "true", "a", "", "b")
    both = [vhred_jax.score_files(written(tmp_path / "replies", "a", middle, "c"), true) for middle in ("", "x")]
    assert both[0].to_dict() == both[1].to_dict()


def test_two_systems_are_tested_against_each_other(tmp_path):
    true = [turn or "a" for dialogue in letters(30) for turn in dialogue]
    files = [written(tmp_path / name, *lines) for name, lines in (("true", true), ("other", true[::-1]))]
    flags = ["score", f"--replies={files[0]}", f"--references={files[0]}", f"--against={files[1]}"]
    differences = vhred(*flags, "--json").json()["columns"][1]["differences"]
    assert differences["bleu"]["p_value"] < 0.001 < 0.9 < differences["length_words"]["p_value"]
    assert "p < 0.001" in vhred(*flags).out


def test_evaluate_is_generate_and_then_score(finished_run, corpus_file, tmp_path):
    dialogues = [[{"text": turn, "responses": [f"{turn} too", "no"]} for turn in each] for each in chats(8, seed=5)]
    data = written(tmp_path / "data.json", *(json.dumps({"dialogue": each}) for each in dialogues))
    flags = [f"--workdir={finished_run}", "--samples=2", "--seed=3"]
    whole = vhred("evaluate", *flags, f"--data={data}", "--importance_samples=1", "--json").json()
    (tmp_path / "out").write_text(vhred("generate", *flags, f"--input={data}", "--contexts=before_each").out)
    alone = vhred(
        "score", f"--replies={tmp_path}/out", f"--references={data}", f"--data={corpus_file}", "--json"
    ).json()
    assert (alone["references_per_context"], alone["contexts"]) == (2, whole["replies"])
    for name, interval in alone["intervals"].items():
        assert [whole[name], *whole["intervals"][name]] == pytest.approx([alone[name], *interval]), name


def test_the_real_multi_reference_set(corpora, tmp_path):
    source = corpora / "dailydialog/multireftest.json"
    true = [turn["text"] for line in source.read_text().splitlines() for turn in json.loads(line)["dialogue"][1:]]
    figures = vhred_jax.score_files(written(tmp_path / "true", *true), source)
    assert (figures["dialogues"], figures["contexts"], round(figures["references_per_context"])) == (1000, 6740, 5)
    # Each true turn is among its references, written another way.
    assert min(figures["multi_bleu_precision"], figures["bleu"] / 100) > 0.95


@pytest.mark.parametrize(("text", "count"), [("Hi, you !", 3), ("你好，OK", 3), ("がんばって", 5), ("𠮷野家", 3)])
def test_chinese_and_japanese_count_by_the_character(text, count):
    assert count_words(text) == count_words(unicodedata.normalize("NFD", text)) == count


def test_bleu_goes_by_the_character_in_chinese_and_japanese():
    replies, references = ["渡轮今天只开到中午。", "锅里还有一碗汤"], ["渡轮今天只开到下午。", "锅里还有一碗热汤"]
    expected = sacrebleu.corpus_bleu(replies, [references], tokenize="zh").score
    assert vhred_jax.score_replies(replies, references)["bleu"] == pytest.approx(expected)
    kana = vhred_jax.score_replies(["ありがとうございます"], ["ありがとうございました"])
    assert kana["bleu"] == pytest.approx(100 * math.exp(1 - 11 / 10) * (9 / 10 * 8 / 9 * 7 / 8 * 6 / 7) ** (1 / 4))


FERRY, FERN = "the café ferry runs until noon", "i watered the fern on monday"
BOTH = [[FERRY, "no boats"], [FERN, "not me"]]


def as_json(key, *values):
    return [json.dumps({key: each}) for each in values]


@pytest.mark.parametrize(
    ("replies", "reference_files", "same_as"),
    [
        ([f"{FERRY} __eou__", f"<s> \x1b[32m{FERN}</s>\0"], [[FERRY, FERN]], ([FERRY, FERN], [FERRY, FERN])),
        ([FERRY, FERN], [[f"{FERRY} __eou__ __eot__", f"{FERN} __eou__"]], ([FERRY, FERN], [FERRY, FERN])),
        ([FERRY, FERN], [[f"hi __eou__ {each} __eou__" for each in (FERRY, FERN)]], ([FERRY, FERN], [FERRY, FERN])),
        ([unicodedata.normalize("NFD", FERRY), FERN], [[FERRY, FERN]], ([FERRY, FERN], [FERRY, FERN])),
        (["\t".join(each) for each in BOTH], [[FERRY, FERN]], (BOTH, [FERRY, FERN])),
        (["a\tb", "c", "d"], [["a", "c", "d"]], (["a b", "c", "d"], ["a", "c", "d"])),
        ([FERRY, FERN], [[FERRY, FERN], ["no boats", "not me"]], ([FERRY, FERN], BOTH)),
        ([FERRY, FERN], [["", FERN], ["no boats", ""]], ([FERRY, FERN], ["no boats", FERN])),
        (["a", FERN], [as_json("references", [FERRY, ""], [None, FERN])], (["a", FERN], [FERRY, FERN])),
    ],
    ids=["markers", "marked references", "corpus", "accents", "beams", "stray tab", "two files", "gaps", "padding"],
)
def test_other_systems_files_score_as_the_clean_text(tmp_path, replies, reference_files, same_as):
    flags = [f"--references={written(tmp_path / str(n), *lines)}" for n, lines in enumerate(reference_files)]
    found = vhred("score", f"--replies={written(tmp_path / 'replies', *replies)}", *flags, "--json").json()
    assert found == json.loads(json.dumps(vhred_jax.score_replies(*same_as).to_dict()))


def test_a_flagfile_may_repeat_the_references(tmp_path):
    one, other = written(tmp_path / "one", FERRY), written(tmp_path / "other", FERN)
    flagfile = written(tmp_path / "flags", f"--references={one}", f"--references={other}")
    found = vhred("score", f"--replies={one}", f"--flagfile={flagfile}", "--json").json()
    assert (found["references_per_context"], found["bleu"]) == (2, pytest.approx(100))


def test_doubtful_files_of_replies_are_refused(tmp_path):
    def score(replies, *reference_files):
        flags = [f"--references={written(tmp_path / f'true{n}', *lines)}" for n, lines in enumerate(reference_files)]
        return vhred("score", f"--replies={written(tmp_path / 'replies', *replies)}", *flags)

    score(["{}", '{"reply": "a"}'], "ab").assert_refused("replies:1", "no replies")
    score(["1\ta", "2\tb"], "ab").assert_refused("column of ids or scores")
    score("ab", "ab", "a").assert_refused("2 replies", "true1 has 1 references")
    score("ab", ["a __eou__ b __eou__", "c __eou__"]).assert_refused("--format=markers or --format=text")


def test_a_stored_lexicon_with_decomposed_accents_finds_its_words(tmp_path):
    Lexicon({"cafe\u0301": 5, "café": 3, "tea": 2, "rare": 2}, 12, np.eye(3)).save(tmp_path / "lexicon.npz")
    lexicon = Lexicon.load(tmp_path / "lexicon.npz")
    assert lexicon.counts == {"café": 8, "tea": 2, "rare": 2}
    found = lexicon.vectors("").lookup(["café", "tea", "rare"])
    assert {word: vector.argmax() for word, vector in found.items()} == {"café": 0, "tea": 2}


TEXT_VECTORS = b"the 1 2\n. . . 9 9\n. 3 4\ncafe\xcc\x81 5 6\n\xff 0 0\nthe 7 8\n"
BINARY_ROWS = [b"the " + np.float32([1, 2]).tobytes(), b". " + np.float32([3, 4]).tobytes()]
BINARY_ROWS.append("café ".encode() + np.float32([5, 6]).tobytes())


@pytest.mark.parametrize(
    "content",
    [
        TEXT_VECTORS,
        b"\xef\xbb\xbf6 2\r\n" + TEXT_VECTORS.replace(b" ", b"\t").replace(b"\n", b" \r\n\r\n"),
        gzip.compress(TEXT_VECTORS, mtime=0),
        b"3 2\n" + b"".join(BINARY_ROWS),
        gzip.compress(b"3 2\n" + b"\n".join(BINARY_ROWS) + b"\n", mtime=0),
    ],
    ids=["glove", "word2vec text", "glove gzip", "binary", "binary gzip"],
)
def test_files_of_vectors(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    found = load_vectors(str(tmp_path / "vectors")).lookup(["The", ".", "café", "absent"])
    assert {word: vector.tolist() for word, vector in found.items()} == {"The": [1, 2], ".": [3, 4], "café": [5, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nb 1\n", "vectors:2: expected a word and 2 numbers"),
        (b"a 1 2\nb 1 nan\n", "vectors:2: this vector is not finite"),
        (b"3 2\n" + b"".join(BINARY_ROWS)[:-1], "promises 3 words, but the file has 2"),
        (b"\x80\x04a pickle", "vectors:1: this is neither"),
        (b"a 1 2\rb 3 4\r", "vectors:1: lines end in CR alone"),
        (b"", "vectors:1: this is neither"),
    ],
)
def test_damaged_vectors_are_refused(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(vhred_jax.UserError, match=message):
        load_vectors(str(tmp_path / "vectors"))


def test_only_the_vectors_in_use_are_held(tmp_path):
    table = np.random.default_rng(0).normal(size=(20_000, 300)).astype("<f4")
    rows = (f"w{number} ".encode() + row.tobytes() for number, row in enumerate(table))
    (tmp_path / "vectors").write_bytes(b"20000 300\n" + b"".join(rows))
    vectors, numbers = load_vectors(str(tmp_path / "vectors")), range(0, len(table), 97)
    tracemalloc.start()
    found = vectors.lookup(f"w{number}" for number in numbers)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(list(found.values()), table[numbers])
    assert peak < table.nbytes / 4
