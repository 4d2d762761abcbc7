"""Which files of a folder or archive hold dialogues, for which split, and which belong together."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from vhred_jax.config import Reading
from vhred_jax.corpus.cache import cache_folder
from vhred_jax.corpus.documents import Document, documents_of, is_visible
from vhred_jax.corpus.formats import cornell
from vhred_jax.corpus.formats.base import Format
from vhred_jax.corpus.formats.markers import MARKERS
from vhred_jax.corpus.formats.names import PARALLEL_NAMES
from vhred_jax.corpus.formats.plain_text import PLAIN_TEXT
from vhred_jax.corpus.formats.registry import format_of
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.formats.scripts import SCRIPT
from vhred_jax.corpus.formats.tabs import PARALLEL, TABS
from vhred_jax.corpus.split_names import UNSPLIT, has_training_files, names_only_a_split, split_named_by
from vhred_jax.errors import UserError

T = TypeVar("T")

_NOT_DIALOGUES = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation)\b.*"
    r"|(schema|dialog_acts|dataset_infos?|dataset_dict|state)\.json"
    r"|(users|channels|groups|dms|mpims|canvases|integration_logs|file_conversations)\.json"  # Slack's
    r"|.*\.(md|pdf|html?|tex|py|sh|ipynb|flags|out|npz|docx|vcf|png|jpe?g|gif|svg|webp|mp[34]|m4a|mov|wav|ogg|opus)"
)
_BESIDE_CONVOKIT = re.compile(r"(speakers|users|conversations|corpus|index)\.json|info\..*")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_ARCHIVE = re.compile(r".*\.(zip|tar|tgz|tar\.\w+)", re.IGNORECASE)
_STRUCTURED = re.compile(r"\.(csv|tsv|jsonl?|parquet)\b")
_NUMBERS_ONLY = re.compile(r"[\d\s]+")
_OUR_REPLIES = re.compile(r'\{"context": \[[^{}]*\], "replies": \[')  # from `vhred generate`
_RUN_ENTRY = re.compile(
    r"checkpoints|held_out|tensorboard|(run|speakers)\.json|vhred\.(lock|owner)|metrics\.jsonl|trace\.csv|tokenizer\.model"
)
_MOST_NOTES, _LONGEST_NOTE = 2, 10_000  # bytes


class File(NamedTuple):
    """One that holds dialogues."""

    document: Document
    format: Format | None
    split: str
    companions: dict[str, Document]


class Chooser:
    """It lists what it passes over in `ignored`, each with the reason."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self.ignored = reading, list[str]()

    def documents_in_folder(self, folder: Path) -> list[Document]:
        """Files are opened only once their names have passed, since there may be millions."""
        paths = self._by_name(sorted(self._walk(folder)), lambda path: path)
        return [each for path in paths for each in documents_of(folder / path, path, self._reading.encoding)]

    def files_among(self, documents: list[Document]) -> list[File]:
        exports = {each.path.parent for each in documents if each.path.name == "export.json"}
        exports &= {each.path.parent for each in documents if each.path.name == "tokenizer.model"}
        ours = [each for each in documents if exports.intersection(each.path.parents)] if exports else []
        self.ignored += [f"{path} (an exported model)" for path in exports]
        documents = self._by_name([each for each in documents if each not in ours], lambda each: each.path)
        files = self._without_notes(self._with_companions(documents))
        splits = _splits([file.document.path for file in files])
        files = [file._replace(split=split) for file, split in zip(files, splits, strict=True)]
        firsts = {_content(file): file for file in reversed(files)}
        return self._keep(files, lambda file: firsts[_content(file)] is file, "a copy", lambda file: file.document.path)

    def _walk(self, root: Path) -> Iterator[PurePosixPath]:
        """Through links too, but to no folder twice, and past our own runs and cache."""
        visited = {os.path.realpath(cache_folder()), os.path.realpath(root)}
        for folder, subfolders, files in os.walk(root, followlinks=True, onerror=_raise):
            inside = PurePosixPath(Path(folder).relative_to(root))
            if {"vhred.lock", "vhred.owner"}.intersection(files) or (
                "run.json" in files and "checkpoints" in subfolders
            ):
                self.ignored.append(f"{inside} (a run)")
                for names in (subfolders, files):
                    names[:] = [name for name in names if not (inside.parts or _RUN_ENTRY.fullmatch(name))]
            # Real folders first, so that a link does not rename one.
            for name in sorted(subfolders, key=lambda name: (Path(folder, name).is_symlink(), name)):
                if not is_visible(name) or (real := os.path.realpath(Path(folder, name))) in visited:
                    subfolders.remove(name)
                else:
                    visited.add(real)
            yield from (inside / name for name in files if is_visible(name))

    def _by_name(self, items: list[T], path_of: Callable[[T], PurePosixPath]) -> list[T]:
        convokit = {path.parent for path in map(path_of, items) if path.name.lower().startswith("utterances.json")}

        def could_hold_dialogues(item: T) -> bool:
            name = path_of(item).name.lower()
            beside_convokit = convokit and path_of(item).parent in convokit and _BESIDE_CONVOKIT.fullmatch(name)
            return not (_NOT_DIALOGUES.fullmatch(name) or beside_convokit)

        def is_in_a_split(item: T) -> bool:
            return bool(_ARCHIVE.fullmatch(path_of(item).name)) or split_named_by(path_of(item)) != UNSPLIT

        items = self._keep(items, could_hold_dialogues, "not dialogues", path_of)
        items = self._keep(
            items, lambda item: path_of(item).suffix.lower() not in _SPREADSHEETS, "save it as CSV", path_of
        )
        if has_training_files(map(path_of, items)):
            return self._keep(items, is_in_a_split, "no split in its name", path_of)
        return items

    def _with_companions(self, documents: list[Document]) -> list[File]:
        by_name = {(each.path.parent, each.path.name.lower()): each for each in documents}
        files = []
        for document in documents:
            beside = (by_name.get((document.path.parent, name)) for name in reply_file_names(document.path.name))
            if self._reading.format in ("auto", PARALLEL.name) and (replies := next(filter(None, beside), None)):
                files.append(File(document, PARALLEL, UNSPLIT, {"replies": replies}))
                continue
            found, companions = format_of(document, self._reading), {}
            if found is MARKERS and document.path.name.lower().startswith("dialogues_"):
                companions = _label_files(document, by_name, self._reading)
            elif found is cornell.CORNELL and not cornell.is_lines(document):
                companions = {"lines": _movie_lines(document, documents)}
            files.append(File(document, found, UNSPLIT, companions))
        companions_in_use = {each for file in files for each in file.companions.values()}
        files = [file for file in files if file.document not in companions_in_use]
        return self._keep(files, _could_be_dialogues, "not dialogues", lambda file: file.document.path)

    def _without_notes(self, files: list[File]) -> list[File]:
        """Among files in a definite format, a little loose text is a note. Otherwise each file must be readable."""
        definite = {
            split_named_by(file.document.path) for file in files if file.format not in (None, PLAIN_TEXT, SCRIPT, TABS)
        }
        has_few_texts = sum(file.format is PLAIN_TEXT for file in files) <= _MOST_NOTES

        def holds_dialogues(file: File) -> bool:
            path = file.document.path
            if path.suffix == ".log" and file.format is not SCRIPT and len(files) > 1:
                return file.format not in (None, PLAIN_TEXT)
            if not (split_named_by(path) in definite or (definite and not names_only_a_split(path))):
                return True
            if file.format is PLAIN_TEXT:
                return not has_few_texts or file.document.size > _LONGEST_NOTE
            return file.format is not None

        return self._keep(files, holds_dialogues, "not dialogues", lambda file: file.document.path)

    def _keep(
        self, items: list[T], is_kept: Callable[[T], bool], reason: str, path_of: Callable[[T], PurePosixPath]
    ) -> list[T]:
        verdicts = [(item, is_kept(item)) for item in items]
        self.ignored.extend(f"{path_of(item)} ({reason})" for item, kept in verdicts if not kept)
        return [item for item, kept in verdicts if kept]


def partners_of(path: Path, document: Document) -> list[Path]:
    """The files beside it that it cannot be read without, or that hold its labels."""
    name = path.name.lower()
    if not is_parquet(document) and cornell.SEPARATOR in "".join(document.head[:5]):
        return [each for each in sorted(path.parent.glob("[mM][oO][vV][iI][eE]*")) if each.is_file() and each != path]
    names = [*reply_file_names(name), *(_label_file_name(name, label) for label in ("act", "emotion"))]
    return [path.with_name(each) for each in names if each != name and path.with_name(each).is_file()]


def reply_file_names(name: str) -> list[str]:
    """For `train.src`, `train.tgt` and the like."""
    name = name.lower()
    return [
        name[: found.start()] + reply + name[found.end() :]
        for found in re.finditer("[a-z]+", "" if _STRUCTURED.search(name) else name)
        for reply in PARALLEL_NAMES.get(found[0], "").split()
    ]


def _label_file_name(name: str, label: str) -> str:
    """DailyDialog has dialogues_act.txt for dialogues_text.txt, and dialogues_act_test.txt for dialogues_test.txt."""
    return re.sub("^dialogues(_text)?", f"dialogues_{label}", name.lower())


def _label_files(
    document: Document, by_name: dict[tuple[PurePosixPath, str], Document], reading: Reading
) -> dict[str, Document]:
    places = {
        label: (document.path.parent, _label_file_name(document.path.name, label)) for label in ("act", "emotion")
    }
    found = {label: by_name[place] for label, place in places.items() if place in by_name}
    if found and (unknown := [label for label in reading.label_names if label not in found]):
        raise UserError(f"--labels names {unknown[0]!r}, but {document.name} has files only for {', '.join(found)}.")
    return {label: found[label] for label in reading.label_names if label in found}


def _movie_lines(conversations: Document, documents: list[Document]) -> Document:
    beside = [each for each in documents if each.path.parent == conversations.path.parent and not is_parquet(each)]
    if len(lines := list(filter(cornell.is_lines, beside))) != 1:
        raise UserError(f"{conversations.name} needs exactly one movie_lines.txt beside it, and has {len(lines)}.")
    return lines[0]


def _could_be_dialogues(file: File) -> bool:
    if is_parquet(file.document):
        return True
    text = "".join(file.document.head)
    return not (_NUMBERS_ONLY.fullmatch(text) or _OUR_REPLIES.match(text) or (not file.format and "\0" in text))


def _content(file: File) -> tuple[str, ...]:
    return file.split, file.document.sha256, *(each.sha256 for each in file.companions.values())


def _splits(paths: list[PurePosixPath]) -> list[str]:
    """Beside files that name no split, `test.csv` is one, but `dev-team.jsonl` is a file like the others."""
    named = list(map(split_named_by, paths))
    if UNSPLIT not in named:
        return named
    sure = [split if names_only_a_split(path) else UNSPLIT for split, path in zip(named, paths, strict=True)]
    return sure if set(sure) == {UNSPLIT} else ["train" if split == UNSPLIT else split for split in sure]


def _raise(error: OSError) -> None:
    raise UserError(f"{error.filename} cannot be listed: {error.strerror}.")
