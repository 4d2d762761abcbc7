"""What `--data` and `--input` can name, as parts that stream dialogues."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vhred_jax.config import BUILT_IN_CORPUS, SPLITS, Reading
from vhred_jax.corpus.documents import Document, changed_while_read, documents_in
from vhred_jax.corpus.folders import Chooser, File, partners_of
from vhred_jax.corpus.formats import chat, cornell
from vhred_jax.corpus.formats.base import Decisions, Input, filled
from vhred_jax.corpus.formats.names import listed
from vhred_jax.corpus.formats.registry import format_of, unclear_format
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.formats.split_column import split_column_of
from vhred_jax.corpus.formats.tabs import PARALLEL
from vhred_jax.corpus.permissions import PRIVATE, PUBLIC, mode_allowed_by
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.corpus.split_names import UNSPLIT, split_named_by
from vhred_jax.errors import UserError

TFDS_PREFIX = "tfds:"
_SPLIT_WORD = re.compile("train|val|dev|test", re.IGNORECASE)


class Part(NamedTuple):
    """A file of dialogues, or one split of a file or of a TensorFlow dataset."""

    name: str
    format: str
    split: str
    sha256: str
    read: Callable[[Input], Iterator[Record]]


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    reading: Reading
    parts: list[Part]
    ignored: list[str]  # files that are not read, each with the reason
    file_mode: int = PUBLIC  # the widest for anything made from it

    def records(
        self, skipped: Skipped, on_decided: Callable[[Decisions], None] | None = None
    ) -> Iterator[tuple[str, Record]]:
        """Every dialogue, text unchanged, with the split that the source gives it."""
        unmet, fields = list(self.reading.label_names), dict[str, None]()
        for part in self.parts:
            record, decided = None, Decisions()
            for record in part.read(Input(part.name, self.reading, skipped, decided)):
                if unmet:
                    unmet = [name for name in unmet if not any(record.labels.get(name, ()))]
                yield part.split, record
            if record is None and not any(other.split == part.split for other in self.parts if other is not part):
                left_out = ", ".join(f"{count:,} {what}" for what, count in skipped.items() if count)
                raise UserError(f"{part.name} is empty: it holds no dialogues{left_out and f', only {left_out}'}.")
            fields |= decided.fields
            if on_decided:
                on_decided(decided)
        if unmet:
            found = f"Its fields are {listed(fields)}" if fields else "It has no fields besides its turns"
            raise UserError(f"--labels names {unmet[0]!r}, which no turn of {self.name} has. {found}.")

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
    chooser = Chooser(reading)
    documents = chooser.documents_in_folder(path) if path.is_dir() else documents_in(path, reading.encoding)
    if [each.name for each in documents] == [str(path)]:
        return _source(name, _single_file(path, documents[0], reading), reading, [])
    if not (files := chooser.files_among(documents)):
        only = f", only {', '.join(chooser.ignored[:5])}" if chooser.ignored else ""
        raise UserError(f"{name} holds no file of dialogues{only}.")
    return _source(name, files, reading, chooser.ignored)


def source_of_documents(name: str, documents: list[Document], reading: Reading) -> Source:
    """Each is a split, or the only one."""
    files = [File(each, format_of(each, reading), split_named_by(each.path), {}) for each in documents]
    return _source(name, files, reading, [])


def located(source: str) -> str:
    """The source, named so that it is found from any working directory."""
    is_path = source and source != BUILT_IN_CORPUS and not source.startswith(TFDS_PREFIX)
    return str(Path(source).expanduser().absolute()) if is_path else source


def _single_file(path: Path, document: Document, reading: Reading) -> list[File]:
    found = format_of(document, reading)
    if partners := [each for file in partners_of(path, document) for each in documents_in(file, reading.encoding)]:
        files = Chooser(reading).files_among([document, *partners])
        if whole := [file._replace(split=UNSPLIT) for file in files if file.companions]:
            return whole
    if found is cornell.CORNELL or (not found and cornell.is_lines(document)):
        raise UserError(f"{document.name} is half of a corpus: movie_lines.txt goes with movie_conversations.txt.")
    return [File(document, found, UNSPLIT, {})]


def _source(name: str, files: list[File], reading: Reading, ignored: list[str]) -> Source:
    parts = [part for file in files for part in _parts(file, reading)]
    if UNSPLIT in (splits := {part.split for part in parts}) and len(splits) > 1:  # beside a file keyed by split
        parts = [part._replace(split="train") if part.split == UNSPLIT else part for part in parts]
    on_disk = {each.file for file in files for each in (file.document, *file.companions.values())}
    mode = PRIVATE if None in on_disk else mode_allowed_by(filter(None, on_disk))
    return Source(name, reading, _in_split_order(parts), ignored, mode)


def _parts(file: File, reading: Reading) -> list[Part]:
    document, found = file.document, file.format
    if not is_parquet(document) and not filled(document.head) and not any(map(str.strip, document.lines())):
        raise UserError(f"{document.name} is empty: it holds no dialogues.")
    if not found:
        raise unclear_format(document)
    if found is PARALLEL and not file.companions:
        raise UserError(f"{document.name} has no file of replies beside it, as train.src has train.tgt.")
    documents = [document, *file.companions.values()]

    def read(key: str, split_column: tuple[str, str], given: Input) -> Iterator[Record]:
        given.decided.flags["format"] = found.name
        if not is_parquet(document):
            given.decided.flags["encoding"] = document.encoding
        given = given._replace(thread=str(document.path), companions=file.companions)
        yield from found.read(document, given._replace(split=key, split_column=split_column))
        for each in documents:
            each.require_unchanged()

    sha256 = "".join(each.sha256 for each in documents)
    keys = chat.split_keys(document) if found is chat.JSON else []
    may_name_splits = reading.split_column or is_parquet(document) or _SPLIT_WORD.search("\n".join(document.head))
    if found.rows and may_name_splits and not keys:
        field, named = split_column_of(found.rows(document, reading), document.name, reading.split_column)
        if named:
            return [
                Part(document.name, found.name, split, sha256 + split, functools.partial(read, "", (field, split)))
                for split in named
            ]
    splits = {key: split_named_by(PurePosixPath(key)) for key in keys} or {"": file.split}
    return [
        Part(document.name, found.name, split, sha256 + key, functools.partial(read, key, ("", "")))
        for key, split in splits.items()
    ]


def _in_split_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (*SPLITS, UNSPLIT).index(part.split))


def _chitchat() -> Part:
    import chitchat_dataset  # only here, so that training from a file works without it

    def read(given: Input) -> Iterator[Record]:
        return (Record(list(turns)) for turns in chitchat_dataset.ConversationDataset())

    sha256 = _sha256_of([Path(chitchat_dataset.__file__).with_name("dataset.json")])
    return Part(BUILT_IN_CORPUS, "built-in", UNSPLIT, sha256, read)


def _tfds_source(name: str, reading: Reading) -> Source:
    from vhred_jax.corpus import tfds  # only here, like the built-in corpus

    folder = (
        tfds.find_prepared(name.removeprefix(TFDS_PREFIX)) if name.startswith(TFDS_PREFIX) else Path(name).expanduser()
    )

    def part(split: str, shards: list[Path]) -> Part:
        def read(given: Input) -> Iterator[Record]:
            yield from tfds.read_shards(folder, shards, given)
            if _sha256_of(shards) != sha256:
                raise changed_while_read(name)

        sha256 = _sha256_of(shards)
        return Part(f"{name} ({split})", "tfds", split_named_by(PurePosixPath(split)), sha256, read)

    parts = [part(split, shards) for split, shards in tfds.shards_of(folder).items()]
    named = [each for each in parts if each.split != UNSPLIT] or parts
    ignored = [f"{each.name} (no split in its name)" for each in parts if each not in named]
    return Source(
        name, reading, _in_split_order(named), ignored, mode_allowed_by(filter(Path.is_file, folder.iterdir()))
    )


def _sha256_of(files: list[Path]) -> str:
    sha256 = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            sha256.update(hashlib.file_digest(file, "sha256").digest())
    return sha256.hexdigest()
