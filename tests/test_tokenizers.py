import collections

import pytest

from tests.support import SCRIPTS, chats
from vhred_jax.corpus.tokenizers import END, TOKENIZERS, UNKNOWN


def counted(texts):
    return collections.Counter(" ".join(texts).split())


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_decoding_gives_back_the_text(kind):
    tokenizer = TOKENIZERS[kind].fit(counted(SCRIPTS), 500)
    encoded = TOKENIZERS[kind](tokenizer.to_bytes()).encode([text.replace(" ", " \n\t") for text in SCRIPTS])
    assert list(map(tokenizer.decode, encoded)) == SCRIPTS
    assert not {UNKNOWN, END} & {token for ids in encoded for token in ids}
    assert TOKENIZERS[kind].fit(counted(SCRIPTS), 500).to_bytes() == tokenizer.to_bytes()


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_ids_go_by_falling_frequency(kind):
    turns = [turn for dialogue in chats(50) for turn in dialogue]
    tokenizer = TOKENIZERS[kind].fit(counted(turns), 320)
    counts = collections.Counter(token for ids in tokenizer.encode(turns) for token in ids)
    by_id = [counts[token] for token in range(END + 1, tokenizer.size)]
    assert by_id == sorted(by_id, reverse=True)


def test_subwords_cover_scripts_that_training_never_saw():
    tokenizer = TOKENIZERS["subword"].fit(counted([turn for dialogue in chats(50) for turn in dialogue]), 4000)
    assert list(map(tokenizer.decode, tokenizer.encode(SCRIPTS))) == SCRIPTS
    assert len(tokenizer.encode(["do you like chess"])[0]) == 4


@pytest.mark.parametrize("texts", [[""], ["".join(map(chr, range(0x4E00, 0x6E00)))] * 2, ["x" * 100_000]])
def test_subwords_fit_no_text_a_huge_alphabet_and_a_huge_word(texts):
    tokenizer = TOKENIZERS["subword"].fit(counted(texts), 400)
    assert tokenizer.size <= 400
    assert tokenizer.decode(tokenizer.encode(texts)[0]) == texts[0]


def test_words_part_from_punctuation_and_the_rarest_are_unknown():
    tokenizer = TOKENIZERS["word"].fit(counted(["no, no, don't.", "don't. yes नमस्ते"]), 6)
    (ids,) = tokenizer.encode(["no, don't. नमस्ते"])
    assert [tokenizer.decode([each]) for each in ids] == ["no", ",", "don't", ".", "<unk>"]
