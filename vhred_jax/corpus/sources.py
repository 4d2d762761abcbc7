"""What `--data` and `--input` can name, as parts that stream dialogues."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vhred_jax.config import BUILT_IN_CORPUS, Reading
from vhred_jax.config.reading import FORMAT_NAMES
from vhred_jax.corpus.documents import Document, documents_in
from vhred_jax.corpus.formats.base import Format, Input, filled
from vhred_jax.corpus.formats.cornell import SEPARATOR
from vhred_jax.corpus.formats.plain_text import PLAIN_TEXT
from vhred_jax.corpus.formats.registry import FORMATS, format_of
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.permissions import PUBLIC, mode_allowed_by
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.errors import UserError

UNSPLIT = "all"
TFDS_PREFIX = "tfds:"

_SPLIT_OF_WORD = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)
_ABOUT_THE_CORPUS = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation)\b.*|(schema|dialog_acts|dataset_infos?)\.json"
    r"|.*\.(md|pdf|html?|py|sh|ipynb|png|jpe?g)"
)
_BESIDE_CONVOKIT = re.compile(r"(speakers|users|conversations|corpus|index)\.json|info\..*")
_LABELS_ONLY = re.compile(r"[\d\s]*")


class Part(NamedTuple):
    """A file of dialogues, or a split of a TensorFlow dataset."""

    name: str
    format: str
    split: str
    sha256: str
    read: Callable[[Skipped], Iterator[Record]]


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    reading: Reading
    parts: list[Part]
    ignored: list[str]  # files that are not read, each with the reason
    file_mode: int = PUBLIC  # the widest for anything made from it

    def records(self, skipped: Skipped) -> Iterator[tuple[str, Record]]:
        """Every dialogue, text unchanged, with the split that the source gives it."""
        for part in self.parts:
            record = None
            for record in part.read(skipped):
                yield part.split, record
            if record is None and not any(other.split == part.split for other in self.parts if other is not part):
                raise UserError(f"{part.name} is empty: it holds no dialogues.")

    @property
    def given_splits(self) -> list[str]:
        return list(dict.fromkeys(part.split for part in self.parts))


def open_source(name: str, reading: Reading) -> Source:
    if name == BUILT_IN_CORPUS:
        return Source(name, reading, [_chitchat()], [])
    path = Path(name).expanduser()
    if name.startswith(TFDS_PREFIX) or (path / "features.json").is_file():
        return _tfds_source(name, reading)
    if not name or not path.exists():
        raise UserError(f"{name!r} does not exist. Give a file, a folder, a zip, tfds:NAME or `{BUILT_IN_CORPUS}`.")
    documents = documents_in(path, reading.encoding)
    mode = mode_allowed_by(filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path])
    if len(documents) == 1 and documents[0].name == str(path):
        if is_parquet(documents[0]) or SEPARATOR not in "".join(documents[0].head[:5]):
            return Source(name, reading, [_part(documents[0], UNSPLIT, documents, reading)], [], mode)
        # Either of Cornell's two files stands for both.
        beside = [each for each in sorted(path.parent.glob("[mM][oO][vV][iI][eE]*")) if each.is_file() and each != path]
        documents += [document for each in beside for document in documents_in(each, reading.encoding)]
        mode &= mode_allowed_by(beside)
    return dataclasses.replace(_collection(name, documents, reading), file_mode=mode)


def source_of_documents(name: str, documents: list[Document], reading: Reading, file_mode: int) -> Source:
    parts = [_part(each, split_named_by(each.path), documents, reading) for each in documents]
    return Source(name, reading, _in_split_order(parts), [], file_mode)


def located(source: str) -> str:
    """The source, named so that it is found from any working directory."""
    is_path = source and source != BUILT_IN_CORPUS and not source.startswith(TFDS_PREFIX)
    return str(Path(source).expanduser().absolute()) if is_path else source


def split_named_by(path: PurePosixPath) -> str:
    """The innermost name that has exactly one split's word in it decides: `dev/a.json`, `ubuntu_train.csv`."""
    for name in reversed(path.parts):
        splits = {_SPLIT_OF_WORD[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF_WORD}
        if len(splits) == 1:
            return splits.pop()
    return UNSPLIT


def _part(document: Document, split: str, documents: list[Document], reading: Reading) -> Part:
    if not is_parquet(document) and not filled(document.head) and not any(map(str.strip, document.lines())):
        raise UserError(f"{document.name} is empty: it holds no dialogues.")
    if not (found := format_of(document, reading)):
        raise UserError(
            f"{document.name}: the format is not clear. It is not JSON, and has no turn markers, table header or "
            f"blank lines between dialogues. Name it with --format ({', '.join(FORMAT_NAMES)})."
        )
    companion = _companion(document, found, documents)

    def read(skipped: Skipped) -> Iterator[Record]:
        return found.read(Input(document, reading, skipped, companion))

    return Part(document.name, found.name, split, document.sha256 + (companion.sha256 if companion else ""), read)


def _companion(document: Document, found: Format, documents: list[Document]) -> Document | None:
    if not found.is_companion:
        return None
    beside = [each for each in documents if each.path.parent == document.path.parent and found.is_companion(each)]
    if len(beside) != 1:
        raise UserError(f"{document.name} needs exactly one movie_lines.txt beside it, and has {len(beside)}.")
    return beside[0]


def _collection(name: str, documents: list[Document], reading: Reading) -> Source:
    """Of a folder's or zip's files, those that hold dialogues: the ones named for a split, if any are."""
    ignored: list[str] = []

    def keep(candidates: list[Document], is_kept: Callable[[Document], object], reason: str) -> list[Document]:
        verdicts = [(each, is_kept(each)) for each in candidates]
        ignored.extend(f"{each.path} ({reason})" for each, kept in verdicts if not kept)
        return [each for each, kept in verdicts if kept]

    convokit = {each.path.parent for each in documents if each.path.name.lower().startswith("utterances.json")}

    def could_hold_dialogues(document: Document) -> bool:
        file_name = document.path.name.lower()
        if _ABOUT_THE_CORPUS.fullmatch(file_name) or (
            document.path.parent in convokit and _BESIDE_CONVOKIT.fullmatch(file_name)
        ):
            return False
        text = "" if is_parquet(document) else "".join(document.head).strip()
        return not (text and _LABELS_ONLY.fullmatch(text))

    files = keep(documents, could_hold_dialogues, "not dialogues")
    if any(split_named_by(each.path) != UNSPLIT for each in files):
        files = keep(files, lambda each: split_named_by(each.path) != UNSPLIT, "no split in its name")
    first_copies = {(split_named_by(each.path), each.sha256): each for each in reversed(files)}
    files = keep(files, lambda each: first_copies[split_named_by(each.path), each.sha256] is each, "a copy")
    is_companion = [each.is_companion for each in FORMATS.values() if each.is_companion]
    files = [each for each in files if is_parquet(each) or not any(test(each) for test in is_companion)]

    # Among files in a definite format, loose text is a note. Otherwise each file must be readable.
    formats = {each: format_of(each, reading) for each in files}
    definite = {split_named_by(each.path) for each in files if formats[each] not in (None, PLAIN_TEXT)}
    files = keep(
        files,
        lambda each: formats[each] not in (None, PLAIN_TEXT) or split_named_by(each.path) not in definite,
        "not dialogues",
    )
    if not files:
        raise UserError(
            f"{name} holds no file of dialogues" + (f", only {', '.join(ignored[:5])}." if ignored else ".")
        )
    parts = [_part(each, split_named_by(each.path), documents, reading) for each in files]
    return Source(name, reading, _in_split_order(parts), ignored)


def _in_split_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: ("train", "validation", "test", UNSPLIT).index(part.split))


def _chitchat() -> Part:
    import chitchat_dataset  # only here, so that training from a file works without it

    def read(skipped: Skipped) -> Iterator[Record]:
        return (Record(list(turns)) for turns in chitchat_dataset.ConversationDataset())

    return Part(
        BUILT_IN_CORPUS,
        "built-in",
        UNSPLIT,
        _sha256_of([Path(chitchat_dataset.__file__).with_name("dataset.json")]),
        read,
    )


def _tfds_source(name: str, reading: Reading) -> Source:
    from vhred_jax.corpus import tfds  # only here, like the built-in corpus

    folder = (
        tfds.find_prepared(name.removeprefix(TFDS_PREFIX)) if name.startswith(TFDS_PREFIX) else Path(name).expanduser()
    )
    parts = [
        Part(
            f"{name} ({split})",
            "tfds",
            split_named_by(PurePosixPath(split)),
            _sha256_of(shards),
            functools.partial(tfds.read_shards, folder, shards, reading.text_column),
        )
        for split, shards in tfds.shards_of(folder).items()
    ]
    named = [part for part in parts if part.split != UNSPLIT] or parts
    return Source(
        name,
        reading,
        _in_split_order(named),
        [f"{part.name} (no split in its name)" for part in parts if part not in named],
        mode_allowed_by(filter(Path.is_file, folder.iterdir())),
    )


def _sha256_of(files: list[Path]) -> str:
    sha256 = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            sha256.update(hashlib.file_digest(file, "sha256").digest())
    return sha256.hexdigest()
