"""TensorFlow Datasets, read and written without TensorFlow. Nothing is ever downloaded."""

import contextlib
import importlib.util
import os
import re
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from vhred_jax.corpus.formats.base import Input
from vhred_jax.corpus.formats.shapes import read_rows
from vhred_jax.corpus.records import Record
from vhred_jax.errors import UserError

_NAME = re.compile(r"[a-z][a-z0-9_]*")


def find_prepared(name: str) -> Path:
    """The folder of the newest prepared version of `NAME[/CONFIG][:VERSION]`."""
    dataset, _, version = name.partition(":")
    found = [info.parent for info in (_data_folder() / dataset).glob("**/dataset_info.json") if dataset]
    found = [path for path in found if re.fullmatch(r"\d+\.\d+\.\d+", path.name) and version in ("", path.name)]
    if not found:
        raise UserError(
            f"tfds:{name} is not prepared in {_data_folder()}. Set TFDS_DATA_DIR to where it is, or get it in Python: "
            f"tensorflow_datasets.builder({name!r}, file_format='array_record').download_and_prepare()"
        )
    if len(configs := sorted({path.parent.name for path in found})) > 1:
        raise UserError(f"tfds:{name} has the configs {', '.join(configs)}. Choose one: tfds:{dataset}/{configs[0]}.")
    return max(found, key=lambda path: tuple(map(int, path.name.split("."))))


def shards_of(folder: Path) -> dict[str, list[Path]]:
    """Each split's files."""
    return {str(name): [Path(path) for path in split.filepaths] for name, split in _info(folder).splits.items()}


def read_shards(folder: Path, shards: list[Path], given: Input) -> Iterator[Record]:
    features = _info(folder).features

    def examples() -> Iterator[Any]:
        for shard in shards:
            try:
                for serialized in _array_records(shard) if ".array_record" in shard.name else _tfrecords(shard):
                    yield _plain(features.deserialize_example_np(serialized))
            except Exception as error:  # protobuf and ArrayRecord each have their own types
                raise UserError(f"{shard} cannot be read: {error}") from None

    return read_rows(lambda: enumerate(examples(), 1), given)


def write_dataset(
    name: str,
    splits: Mapping[str, Iterable[Record]],
    with_speakers: bool,
    label_names: Sequence[str] = (),
    with_background: bool = False,
) -> Path:
    """Build the dataset in TFDS's data folder, in the order given."""
    if not _NAME.fullmatch(name):
        raise UserError(f"tfds:{name} is not a dataset name: use lower-case letters, digits and underscores.")
    if not importlib.util.find_spec("array_record"):
        raise UserError("Writing a TensorFlow dataset needs ArrayRecord: pip install array-record.")
    root = _data_folder()
    if any(not path.is_dir() for path in (root / name).rglob("*")):  # TFDS deletes what it takes for its own
        raise UserError(f"{root / name} already exists. Choose another name, or delete it.")
    texts = tfds.features.Sequence(tfds.features.Text())
    features: dict[str, Any] = dict.fromkeys(("turns", "distractors", "references"), texts)
    features["thread"] = tfds.features.Text()
    if with_speakers:
        features["speakers"] = texts
    if label_names:
        features["labels"] = dict.fromkeys(label_names, texts)
    if with_background:
        features["background"] = texts

    class Dialogues(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> tfds.core.DatasetInfo:
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, dl_manager: object) -> dict[str, Any]:
            return {split: self._generate_examples(records) for split, records in splits.items()}

        def _generate_examples(self, records: Iterable[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
            for number, record in enumerate(records):
                example = _example(record, label_names)
                yield number, {key: example[key] for key in features}

    Dialogues.name = name
    builder = Dialogues(data_dir=root, file_format="array_record")
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return Path(builder.data_dir)


def _example(record: Record, label_names: Sequence[str]) -> dict[str, Any]:
    return {
        "turns": record.turns,
        "distractors": list(record.distractors),
        "references": ["\n".join(" ".join(text.split()) for text in each) for each in record.references],
        "thread": record.thread,
        "speakers": record.speaker_names,
        "labels": {name: list(record.labels.get(name, [""] * len(record.turns))) for name in label_names},
        "background": list(record.background),
    }


def _data_folder() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def _info(folder: Path) -> Any:
    try:
        return tfds.builder_from_directory(folder).info
    except Exception as error:  # TFDS raises whatever its JSON and protobuf parsers do
        raise UserError(f"{folder} is not a sound TensorFlow dataset: {error}") from None


def _array_records(shard: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(shard))
    try:
        for start in range(0, reader.num_records(), 4096):
            yield from reader.read(start, min(start + 4096, reader.num_records()))
    finally:
        reader.close()


def _tfrecords(shard: Path) -> Iterator[bytes]:
    """Each record is its length, a checksum, its bytes and another checksum."""
    with shard.open("rb") as file:
        while header := file.read(12):
            yield file.read(struct.unpack("<QI", header)[0])
            struct.unpack("<I", file.read(4))


def _plain(value: Any) -> Any:
    """An example as JSON would have it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return value
