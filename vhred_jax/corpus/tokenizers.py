"""Text <-> token ids. Every tokeniser keeps letter case, and works on each word between spaces by itself."""

import abc
import collections
import heapq
import io
import json
import math
import re
from collections.abc import Mapping, Sequence

import sentencepiece

from vhred_jax.errors import UserError

UNKNOWN, END = 0, 1
_RESERVED = ("<unk>", "</s>")
# Punctuation. Listed rather than \W, which would cut words at the vowel signs of Indic scripts.
MARKS = r"!-/:-@\[-^`{-~¡«»¿،؛؟।\u2010-\u2027\u3001-\u3003\u3008-\u3011\uff01-\uff0f\uff1a-\uff1f"


class Tokenizer(abc.ABC):
    """A fitted vocabulary. After the reserved ids, ids go by falling frequency in the training text."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """Token types, the reserved ones included."""

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without an end token."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    def word_of(self, token: int) -> str:
        """The token's text, for finding its vector; empty for a piece from inside a word."""
        return self.decode([token])

    @abc.abstractmethod
    def spelling_nats(self, text: str) -> float:
        """The cost of writing out what the unknown token hides, so that tokenisers compare."""

    @abc.abstractmethod
    def to_bytes(self) -> bytes: ...


class SubwordTokenizer(Tokenizer):
    """SentencePiece byte-pair encoding. Rare characters become bytes, so nothing is unknown."""

    SMALLEST_VOCABULARY = 300
    _MOST_WORDS = 200_000  # rarer ones hardly move the pieces, and fitting time grows with their number
    _LONGEST_WORD = 256  # characters; text without spaces is fitted in slices of this length

    def __init__(self, stored: bytes) -> None:
        self._stored = stored
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=stored)

    @classmethod
    def fit(cls, word_counts: Mapping[str, int], size: int) -> "SubwordTokenizer":
        if size < cls.SMALLEST_VOCABULARY:
            raise UserError(
                f"--vocabulary_size={size} is too small for --tokenizer=subword, which keeps 256 tokens for bytes: "
                f"give at least {cls.SMALLEST_VOCABULARY}."
            )
        words: collections.Counter[str] = collections.Counter()
        for word, count in commonest(word_counts, cls._MOST_WORDS):
            for start in range(0, len(word), cls._LONGEST_WORD):
                words[word[start : start + cls._LONGEST_WORD]] += count
        stored = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            # Word counts fit the same pieces as running text, in a fraction of the time.
            sentence_iterator=(f"{word}\t{count}" for word, count in cls._with_common_characters(words, size)),
            input_format="tsv",
            model_writer=stored,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            unk_id=UNKNOWN,
            eos_id=END,
            bos_id=-1,
            unk_surface=" " + _RESERVED[UNKNOWN],
            num_threads=1,
            minloglevel=2,
        )
        return cls(stored.getvalue())._ordered_by_frequency(words)

    def _ordered_by_frequency(self, words: Mapping[str, int]) -> "SubwordTokenizer":
        """Merges go by a piece's score and not by its id, so the pieces may change places."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        counts = [0] * self.size
        for tokens, count in zip(self.encode(list(words)), words.values(), strict=True):
            for token in tokens:
                counts[token] += count
        model = ModelProto.FromString(self._stored)
        order = sorted(range(self.size), key=lambda token: -counts[token] if token > END else -math.inf)
        pieces = [model.pieces[token] for token in order]
        model.ClearField("pieces")
        model.pieces.extend(pieces)
        return SubwordTokenizer(model.SerializeToString())

    @classmethod
    def _with_common_characters(cls, words: collections.Counter[str], size: int) -> list[tuple[str, int]]:
        """Leave rare characters to bytes, since a large alphabet could fill the whole vocabulary."""
        characters: collections.Counter[str] = collections.Counter()
        for word, count in words.items():
            for character in word:
                characters[character] += count
        room = (size - 256 - len(_RESERVED)) * 3 // 4
        seldom = characters.total() * 1e-5
        rare = {
            ord(character): " "
            for rank, (character, count) in enumerate(characters.most_common())
            if rank >= room or count < seldom or character == "\0"
        }
        kept = [(part, count) for word, count in words.items() for part in word.translate(rare).split()]
        return kept or [(".", 1)]

    @property
    def size(self) -> int:
        return self._processor.vocab_size()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._processor.encode([" ".join(text.split()) for text in texts])

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids)).strip()

    def word_of(self, token: int) -> str:
        text = super().word_of(token)
        return text if self._processor.id_to_piece(token).startswith("\u2581") or not text.isalnum() else ""

    def spelling_nats(self, text: str) -> float:
        return 0.0

    def to_bytes(self) -> bytes:
        return self._stored


class WhitespaceTokenizer(Tokenizer):
    """A token for each of the commonest words between spaces, for text that is tokenised already."""

    _JOINER = " "

    def __init__(self, stored: bytes) -> None:
        self._stored = stored
        words = json.loads(stored)
        self._words = [self._as_word(name) for name in _RESERVED] + words
        # Only corpus words are looked up: text that reads "</s>" is a word like any other.
        self._ids = {word: number for number, word in enumerate(words, len(_RESERVED))}

    @classmethod
    def fit(cls, word_counts: Mapping[str, int], size: int) -> "WhitespaceTokenizer":
        counts: collections.Counter[str] = collections.Counter()
        for word, count in word_counts.items():
            for token in cls._split(word):
                counts[token] += count
        words = [word for word, _ in commonest(counts, size - len(_RESERVED))]
        return cls(json.dumps(words, ensure_ascii=False, indent=0).encode())

    @staticmethod
    def _split(text: str) -> list[str]:
        return text.split()

    @staticmethod
    def _as_word(name: str) -> str:
        return name

    @property
    def size(self) -> int:
        return len(self._words)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[self._ids.get(word, UNKNOWN) for word in self._split(text)] for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self._JOINER.join(self._words[each] for each in ids).strip()

    def spelling_nats(self, text: str) -> float:
        """Each unknown word costs its UTF-8 bytes and a terminator, all equally likely."""
        return math.log(257) * sum(len(word.encode()) + 1 for word in self._split(text) if word not in self._ids)

    def to_bytes(self) -> bytes:
        return self._stored


class WordTokenizer(WhitespaceTokenizer):
    """Words and punctuation marks apart. A token keeps the space before it, so decoding restores the text."""

    _JOINER = ""
    _TOKEN = re.compile(rf" ?(?:[^ {MARKS}]+(?:['\u2019][^ {MARKS}]+)*|[{MARKS}])")

    @staticmethod
    def _split(text: str) -> list[str]:
        return WordTokenizer._TOKEN.findall(" " + " ".join(text.split()))

    @staticmethod
    def _as_word(name: str) -> str:
        return " " + name


TOKENIZERS: dict[str, type[SubwordTokenizer | WhitespaceTokenizer]] = {
    "subword": SubwordTokenizer,
    "word": WordTokenizer,
    "whitespace": WhitespaceTokenizer,
}


def commonest(counts: Mapping[str, int], most: int) -> list[tuple[str, int]]:
    """Ties go by spelling, so the order of the corpus has no part in it."""
    return heapq.nsmallest(most, counts.items(), key=lambda item: (-item[1], item[0]))
