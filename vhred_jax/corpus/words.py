"""What counts as a word, whatever a model's tokeniser. In Chinese and Japanese, each character does."""

import re
import unicodedata

from vhred_jax.corpus.tokenizers import MARKS

# Kana and Han characters, with their half-width and compatibility forms.
_UNSPACED = r"\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_SPACED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_WORD = re.compile(
    rf"<unk>|[^\s{MARKS}{_UNSPACED}]+(?:[!-~\u2019](?<=[{MARKS}])[^\s{MARKS}{_UNSPACED}]+)*|([{MARKS}])\1*|\S"
)


def composed(text: str) -> str:
    """With é as one character, also where it was saved as an e and an accent."""
    return unicodedata.normalize("NFC", text)


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and bool(_UNSPACED_CHARACTER.search(text))


def with_spaces(text: str) -> str:
    """With a space on either side of each Chinese or Japanese character."""
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \g<0> ", composed(text))


def spaced_words(text: str) -> list[str]:
    """Punctuation stays with the word that it touches: `Hi, you!` has two words, and so has `你好`."""
    return text.split() if text.isascii() else _SPACED_WORD.findall(composed(text))


def count_words(text: str) -> int:
    return len(spaced_words(text))


def words_of(text: str) -> list[str]:
    """The same words, with punctuation at either end split off: `Hi, you!` gives four."""
    if text.isascii() and text.isalnum():
        return [text]
    return [found[0] for found in _WORD.finditer(composed(text))]
