"""The encoding of a file that is not plain ASCII."""

import codecs
from collections.abc import Iterable

_LEAST_CONFIDENCE = 0.05  # below it, a lone é is as likely Greek to chardet, and the commonest encoding is taken
_ENOUGH_BYTES = 2**16


def encoding_of(blocks: Iterable[bytes]) -> str:
    sample = b""
    for block in blocks:
        if b"\0" in block and not sample:
            sample = block[:_ENOUGH_BYTES]
            break
        if not block.isascii():  # only such lines say anything
            sample += b"".join(dict.fromkeys(line for line in block.splitlines(True) if not line.isascii()))
        if len(sample) >= _ENOUGH_BYTES:
            break
    text = sample.decode(errors="ignore")
    damaged, sound = len(sample) - len(text.encode()), len(text) - len(text.encode("ascii", "ignore"))
    if sound >= damaged and (sound or 4 * sample.count(0) < len(sample)):
        return "utf-8"  # a stray byte is then refused with its line, where chardet would name another encoding
    import chardet

    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=_ENOUGH_BYTES)
    if found["confidence"] < _LEAST_CONFIDENCE or not found["encoding"]:
        return "cp1252"
    return codecs.lookup(found["encoding"]).name
