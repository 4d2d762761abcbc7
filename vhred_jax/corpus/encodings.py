"""The encoding of a file that is not plain ASCII."""

import codecs
from collections.abc import Iterable

# On a few lines, rarer encodings win by chance.
_CANDIDATES = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "koi8-r"),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949"),
)
_ENOUGH_BYTES = 2**16


def encoding_of(blocks: Iterable[bytes]) -> str:
    sample = b""
    for block in blocks:
        if b"\0" in block and not sample:
            sample = block[:_ENOUGH_BYTES]
            break
        # Only lines that are not ASCII say anything.
        sample += b"" if block.isascii() else b"\n".join(line for line in block.splitlines() if not line.isascii())
        if len(sample) >= _ENOUGH_BYTES:
            break
    text = sample.decode(errors="ignore")
    damaged, sound = len(sample) - len(text.encode()), len(text) - len(text.encode("ascii", "ignore"))
    if sound >= damaged and (sound or 4 * sample.count(0) < len(sample)):
        return "utf-8"  # a stray byte is then refused with its line, where chardet would name another encoding
    import chardet

    found = chardet.detect(sample, include_encodings=_CANDIDATES, max_bytes=len(sample))["encoding"]
    return codecs.lookup(found or "utf-8").name
