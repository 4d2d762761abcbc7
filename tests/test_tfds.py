"""TensorFlow Datasets in both directions."""

import json
import shutil
import sys

import pytest
import tensorflow_datasets as tfds
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.support import ROOT, SMALL_RUN, metrics, prepared, read, vhred


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    yield tmp_path / "tfds"
    assert "tensorflow" not in sys.modules


def test_any_source_becomes_a_dataset_that_tfds_and_training_read(corpus_file, data_dir, finished_run, tmp_path):
    assert vhred("convert", f"--data={corpus_file}", "--out=tfds:small_talk").status == 0
    examples = tfds.builder_from_directory(data_dir / "small_talk/1.0.0").as_data_source("test")
    expected = [record.turns for record in prepared(corpus_file).records("test")]
    assert [[turn.decode() for turn in example["turns"]] for example in examples] == expected
    assert vhred("train", "--data=tfds:small_talk", f"--workdir={tmp_path}/run", *SMALL_RUN).status == 0
    assert metrics(tmp_path / "run")[-1]["loss"] == metrics(finished_run)[-1]["loss"]
    vhred("convert", f"--data={corpus_file}", "--out=tfds:small_talk").assert_refused("already exists")
    vhred("convert", "--data=tfds:unknown").assert_refused(
        "is not prepared", "builder('unknown', file_format='array_record')"
    )


def test_tfds_own_schema_guided_dialogue_builder(data_dir, tmp_path, monkeypatch):
    """The real builder, with its download replaced by a folder of our sample."""
    sample = ROOT / "data/samples/schema_guided.json"
    for split in ("train", "dev", "test"):
        folder = tmp_path / "download/dstc8-schema-guided-dialogue-master" / split
        folder.mkdir(parents=True)
        shutil.copy(sample, folder / "dialogues_001.json")
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: tmp_path / "download")
    builder = tfds.builder("schema_guided_dialogue", data_dir=data_dir, file_format="array_record", try_gcs=False)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    for source in ("tfds:schema_guided_dialogue", builder.data_dir):
        assert sorted(each.turns for each in prepared(source).records("validation")) == sorted(read(sample)[0])


def test_tfrecord_files_and_lists_of_messages(data_dir):
    """TFDS's default file format, which it can write only with TensorFlow, so the shard is written here."""
    message = tfds.features.FeaturesDict({"role": tfds.features.Text(), "content": tfds.features.Text()})
    features = tfds.features.FeaturesDict({"messages": tfds.features.Sequence(message)})
    example = {"messages": [{"role": role, "content": f"{role} café"} for role in ("system", "user", "assistant")]}
    folder = data_dir / "chats/1.2.0"
    folder.mkdir(parents=True)
    with (folder / "chats-train.tfrecord-00000-of-00001").open("wb") as shard:
        RecordWriter(shard).write(features.serialize_example(example))
    features.save_config(folder)
    split = {"name": "train", "shardLengths": ["1"], "numBytes": "1"}
    info = {"name": "chats", "version": "1.2.0", "fileFormat": "tfrecord", "splits": [split]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert read("tfds:chats") == ([["user café", "assistant café"]], {"system and tool messages": 1})
