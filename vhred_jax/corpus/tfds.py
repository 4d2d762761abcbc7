"""TensorFlow Datasets, read and written without TensorFlow. Nothing is ever downloaded."""

import contextlib
import os
import re
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from vhred_jax.corpus.formats.chat import record_of
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.errors import UserError

_FEATURES = ("turns", "distractors", "references", "speakers")
_NAME = re.compile(r"[a-z][a-z0-9_]*")


def find_prepared(name: str) -> Path:
    """The folder of the newest prepared version of `NAME[/CONFIG][:VERSION]`."""
    dataset, _, version = name.partition(":")
    found = [info.parent for info in (_data_folder() / dataset).glob("**/dataset_info.json") if dataset]
    found = [path for path in found if re.fullmatch(r"\d+\.\d+\.\d+", path.name) and version in ("", path.name)]
    if not found:
        raise UserError(
            f"tfds:{name} is not prepared in {_data_folder()}. Set TFDS_DATA_DIR, or run "
            f"`tfds build {dataset} --file_format=array_record`."
        )
    if len(configs := sorted({path.parent.name for path in found})) > 1:
        raise UserError(f"tfds:{name} has the configs {', '.join(configs)}. Choose one: tfds:{dataset}/{configs[0]}.")
    return max(found, key=lambda path: tuple(map(int, path.name.split("."))))


def shards_of(folder: Path) -> dict[str, list[Path]]:
    """Each split's files."""
    return {str(name): [Path(path) for path in split.filepaths] for name, split in _info(folder).splits.items()}


def read_shards(folder: Path, shards: list[Path], key: str, skipped: Skipped) -> Iterator[Record]:
    features = _info(folder).features
    for shard in shards:
        try:
            for serialized in _array_records(shard) if ".array_record" in shard.name else _tfrecords(shard):
                yield record_of(_plain(features.deserialize_example_np(serialized)), key, skipped)
        except UserError as problem:
            raise UserError(f"{shard}: {problem}. Name the feature that lists the turns with --text_column.") from None
        except Exception as error:  # protobuf and ArrayRecord each have their own types
            raise UserError(f"{shard} cannot be read: {error}") from None


def write_dataset(name: str, splits: Mapping[str, Iterable[Record]], with_speakers: bool) -> Path:
    """Build the dataset in TFDS's data folder, in the order given."""
    if not _NAME.fullmatch(name):
        raise UserError(f"tfds:{name} is not a dataset name: use lower-case letters, digits and underscores.")
    root = _data_folder()
    if any((root / name).glob("**/dataset_info.json")):
        raise UserError(f"{root / name} already exists. Choose another name, or delete it.")
    features = _FEATURES if with_speakers else _FEATURES[:-1]

    class Dialogues(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> tfds.core.DatasetInfo:
            texts = {key: tfds.features.Sequence(tfds.features.Text()) for key in features}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(texts), disable_shuffling=True
            )

        def _split_generators(self, dl_manager: object) -> dict[str, Any]:
            return {split: self._generate_examples(records) for split, records in splits.items()}

        def _generate_examples(self, records: Iterable[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
            for number, record in enumerate(records):
                references = ["\n".join(" ".join(text.split()) for text in each) for each in record.references]
                values = (record.turns, list(record.distractors), references, record.speaker_names)
                yield number, dict(zip(features, values, strict=False))

    Dialogues.name = name
    builder = Dialogues(data_dir=root, file_format="array_record")
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return Path(builder.data_dir)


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
    """An example as JSON would have it. TFDS stores a list of messages as one list per field."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {name: _rows_of(_plain(each)) for name, each in value.items()}
    return value


def _rows_of(value: Any) -> Any:
    if isinstance(value, dict) and (columns := {name: each for name, each in value.items() if isinstance(each, list)}):
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]
    return value
