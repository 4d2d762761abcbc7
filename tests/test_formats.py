"""Each format, as it is published and as people save it."""

import datetime
import gzip
import json
import os
import shutil
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import ROOT, SCRIPTS, prepared, read, vhred, write_jsonl
from vhred_jax.corpus import documents
from vhred_jax.corpus.formats import json_values

SAMPLES = ROOT / "data/samples"
EXPECTED = [
    ["Is the library open today?", "Until six, I think.", "Thanks. I had better hurry."],
    ["How much is the café's soup?", 'It is £5, "with bread".'],
]
FILES = {
    "markers.txt": "markers",
    "blank_lines.txt": "text",
    "messages.csv": "table",
    "ubuntu.csv": "ubuntu",
    "parlai.txt": "parlai",
    "history.csv": "table",
    "script.txt": "script",
    "tabs.txt": "tabs",
    "messages.jsonl": "json",
    "sharegpt.json": "json",
    "schema_guided.json": "json",
    "lists.json": "json",
    "convokit/utterances.jsonl": "convokit",
}
SAVED_FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "blank lines around": lambda text: f"\n \n{text}\n\n".encode(),
    "no final newline": lambda text: text.strip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def saved(tmp_path, content, name="DATA.XYZ"):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", [*FILES, "cornell", "cornell/movie_lines.txt", "convokit", "parallel"])
def test_samples(name):
    outcome = vhred("convert", f"--data={SAMPLES / name}")
    assert [line["turns"] for line in outcome.lines()] == EXPECTED
    assert f" as {FILES.get(name, name.split('/')[0])}." in outcome.err


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(tmp_path, name):
    for form, save in SAVED_FORMS.items():
        assert read(saved(tmp_path, save((SAMPLES / name).read_text("utf-8"))))[0] == EXPECTED, form


@pytest.mark.parametrize(
    "table",
    [
        "dialogue_id,text\n007,NA\n7,None\n007,007\n7,1e3\n",
        "Export of March\n\n Dialogue ID ;TEXT;\n007;NA;\n;;\n7;None;\n\n007;007;\n7;1e3;\n",
        "text\tConversation-Id\nNA\t007\nNone\t7\ntext\tConversation-Id\n007\t007\n1e3\t7\n",
        'sep=,\nchat, message\n007, "NA"\n7, None\n007, 007\n7, 1e3\n',
        "conv_id|turn|utterance\n007|10|007\n7|1|None\n007|9|NA\n7|2|1e3\n",
        "thread,time,body\n007,2024-02-01T10:00Z,007\n7,2024-01-01,None\n007,2024-02-01T09:00Z,NA\n7,2024-01-02,1e3",
        "thread,date,body\n007,02/01/2024,NA\n7,01/02/2024,None\n007,01/02/2024,007\n7,02/01/2024,1e3",
    ],
)
def test_tables_keep_their_text(tmp_path, table):
    assert read(saved(tmp_path, table))[0] == [["NA", "007"], ["None", "1e3"]]


def test_quotation_marks_in_a_tsv(tmp_path):
    assert read(saved(tmp_path, 'chat\ttext\n1\t"Go" she said\n1\t"Why'))[0] == [['"Go" she said', '"Why']]
    assert read(saved(tmp_path, 'chat\ttext\n1\t"a ""b""\nc"\n1\td'))[0] == [['a "b"\nc', "d"]]


def test_column_flags(tmp_path):
    path = saved(tmp_path, "Ticket,Who,Said,N\n1,x,c,3\n\n1,y,a,1\n1,y,b,2\n")
    vhred("convert", f"--data={path}").assert_refused("--text_column", "Ticket, Who, Said, N")
    columns = {"text_column": "said", "dialogue_column": "Ticket", "speaker_column": "Who", "order_column": "N"}
    assert read(path, **columns)[0] == [["a b", "c"]]


def test_parquet_with_a_message_or_a_dialogue_a_row(tmp_path):
    times = [datetime.datetime(2024, 1, day) for day in (2, 1, 3)]
    columns = {"conversation_id": [1, 1, 1], "timestamp": times, "text": ["b", "a", None]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "rows")
    assert read(tmp_path / "rows") == ([["a", "b"]], {"messages without text": 1})
    pyarrow.parquet.write_table(pyarrow.table({"dialog": EXPECTED, "act": [[1], [2]]}), tmp_path / "lists")
    assert read(tmp_path / "lists")[0] == EXPECTED


@pytest.mark.parametrize("header", ["Context,Utterance,Label\n", ""])
def test_a_false_reply_is_never_a_turn(tmp_path, header):
    rows = "a __eou__ b __eou__ __eot__ c __eou__ __eot__,true __eou__,1.0\nd __eou__ __eot__,false __eou__,0\n"
    assert read(saved(tmp_path, header + rows)) == (
        [["a b", "c", "true"], ["d"]],
        {"false replies (their contexts are kept)": 1},
    )


def test_distractors_survive_conversion_and_preparation(tmp_path):
    assert vhred("convert", f"--data={SAMPLES}/ubuntu.csv", f"--out={tmp_path}/out.jsonl").status == 0
    data = prepared(tmp_path / "out.jsonl")
    found = {each.turns[0]: each.distractors for split in ("train", "validation") for each in data.records(split)}
    assert found == {EXPECTED[0][0]: ["Try a reboot.", "Which kernel?"], EXPECTED[1][0]: ["Yes.", "It was a draw."]}


@pytest.mark.parametrize(
    "content",
    [
        "A title\n<s> a b </s> <s> c </s> </d>\n<s> d </s> e\n",
        "a __eou__ b __eou__ __eot__ c __eou__ __eot__\nd __eot__ e",
        "a b __EOU__ c __EOU__\nd __EOU__ e __EOU__",
        "text:your persona: x\\na b\tlabels:c|z\tepisode_done:True\ntext:d\teval_labels:e",
        '["a b", "c"]\n["d", "e"]',
        '[{"role": "user", "content": "a b"}, {"role": "x", "content": "c"}]\n[{"text": "d"}, {"text": "e"}]',
        '{\n "Turns": ["a b", "c"]\n}\n{\n "id": 2, "turns": ["d", "e"]\n}',
        '[{"turns": ["a b", "c"]}, {"dialog": [{"speaker": 0, "text": "d"}, {"speaker": 1, "text": "e"}]}]',
        '\ufeff{"turns": ["a b", "c"]}\n\ufeff{"turns": ["d", "e"]}',
    ],
)
def test_other_layouts(tmp_path, content):
    assert read(saved(tmp_path, content))[0] == [["a b", "c"], ["d", "e"]]


def test_what_is_left_out_of_chats_is_counted():
    assert read(SAMPLES / "messages.jsonl")[1] == {
        "system and tool messages": 2,
        "messages without text": 1,
        "message parts that are not text": 1,
    }


def test_branches_of_a_convokit_thread_are_dialogues_in_one_split(tmp_path):
    lines = [
        {"id": f"{n}{name}", "root": n, "user": name, "reply_to": parent and f"{n}{parent}", "text": f"{name} {n}"}
        for n in range(300)
        for name, parent in [("a", None), ("b", "a"), ("c", "a")]
    ]
    path = saved(tmp_path, "\n".join(map(json.dumps, lines)))
    assert read(path)[0][:2] == [["a 0", "b 0"], ["a 0", "c 0"]]
    splits = [split for split, _ in prepared(path).original_records()]
    assert splits[::2] == splits[1::2]
    assert set(splits) == {"train", "validation", "test"}


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_streams_through_a_small_buffer(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(json_values, "_READ_AHEAD", 7)
    monkeypatch.setattr(documents, "_BLOCK", 64)
    dialogues = [[f'{n} "quoted" ]}} é', "x" * n] for n in range(200)]
    assert read(saved(tmp_path, json.dumps([{"turns": each} for each in dialogues], indent=indent)))[0] == dialogues


@pytest.mark.parametrize("text", [*SCRIPTS, "é", "one\u2028line\x85", "¯\\_(ツ)_/¯ ♥♥♥ §§ ½", "  ", ""])
def test_text_passes_through_unchanged(tmp_path, text):
    path = write_jsonl(tmp_path / "file", [[text, text]])
    assert vhred("convert", f"--data={path}").lines() == [{"turns": [text, text]}]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_encoding_is_found_however_late_it_shows(tmp_path, encoding):
    text = "plain __eou__ text __eou__\n" * 50_000 + "That’s £5, señor. __eou__ co\xadoperate __eou__\n" * 50_000
    assert read(saved(tmp_path, text.encode(encoding)))[0][-1] == ["That’s £5, señor.", "co\xadoperate"]


def test_a_named_encoding_is_used_and_a_wrong_one_names_the_line(tmp_path):
    path = saved(tmp_path, '{"turns": ["a"]}\n{"turns": ["да"]}'.encode("koi8_r"))
    assert read(path, encoding="koi8_r")[0] == [["a"], ["да"]]
    vhred("convert", f"--data={path}", "--encoding=utf8").assert_refused("XYZ:2: byte 0xC4")
    vhred("convert", f"--data={path}", "--encoding=rot13").assert_refused("not a text encoding")


def test_the_publishers_cornell_files_are_not_utf8(tmp_path):
    folder = shutil.copytree(SAMPLES / "cornell", tmp_path / "cornell")
    lines = (folder / "movie_lines.txt").read_text("utf-8").replace("today", "to\xadday")
    saved(folder, lines.encode("cp1252"), "movie_lines.txt")
    saved(folder, "m0 +++$+++ a film +++$+++ 1999 +++$+++ 6.9 +++$+++ 1 +++$+++ ['x']", "movie_titles_metadata.txt")
    assert read(folder)[0][0][0] == "Is the library open to\xadday?"


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, (SAMPLES / "markers.txt").read_bytes())
    os.close(writer)
    assert read(f"/dev/fd/{reader}")[0] == EXPECTED


def test_folders_and_zips_with_their_splits_and_their_other_files(tmp_path):
    inner = zipped(
        tmp_path / "inner", {"train/dialogues_train.txt": "a __eou__ b", "train/dialogues_act_train.txt": "1 2\n"}
    )
    members = {
        "corpus/readme.txt": "About.\nThis.\n\nCorpus.\nHere.",
        "corpus/dialogues_text.txt": "all __eou__ of them",
        "corpus/train.zip": inner.read_bytes(),
        "corpus/train/dialogues_train.txt": "a __eou__ b",
        "corpus/DEV/schema.json": '[{"service_name": "x"}]',
        "corpus/DEV/2.json": '[["e", "f"]]',
        "corpus/DEV/1.json": '[["c", "d"]]',
        "corpus/latest_test.csv.gz": gzip.compress(b"chat,text\n1,g\n1,h"),
        "__MACOSX/corpus/._train.zip": b"\0\5",
    }
    for name, content in members.items():
        saved(tmp_path / "unpacked", content, name)
    for source in (zipped(tmp_path / "download.zip", members), tmp_path / "unpacked"):
        found = [(split, "".join(record.turns)) for split, record in prepared(source).original_records()]
        assert found == [("train", "ab"), ("validation", "cd"), ("validation", "ef"), ("test", "gh")]
        assert len(prepared(source).source.ignored) == 5


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("just\nsome\nlines", ["format is not clear", "--format"]),
        ("chat,text,message\n1,a,b", ["'text' and 'message'", "--text_column"]),
        ("speaker,text\nx,a\n\ny,b", ["no dialogue column"]),
        ("chat,text\n1,a\n1,b, c", ["XYZ:3", "3 fields"]),
        ('chat,text\n1,"a\nb"\n1,"c\n1,d', ["XYZ:4", "quotation mark"]),
        ("chat,text\n1,a\n,b", ["XYZ:3", "no 'chat'"]),
        ("Context,Utterance,Label\na __eot__,b,maybe", ["XYZ:2", "'maybe'"]),
        ('[\n{"turns": ["a"]},\n{"turns": ["b"]}\n{"turns": []}]', ["XYZ:4", "expected ','"]),
        ('[\n{"turns": ["a"]},\n{"turns": [\noops]},\n{}]', ["XYZ:4", "not valid JSON"]),
        ('[\n{"turns": ["a"]},\n', ["XYZ:3", "not valid JSON"]),
        ('{"turns": [], "messages": []}', ["XYZ:1", "--text_column"]),
        ("u0 +++$+++ u1 +++$+++ m0 +++$+++ ['L1']", ["movie_lines.txt"]),
        (gzip.compress(b"a __eou__ b\n" * 99, mtime=0)[:-9], ["cannot be unpacked"]),
        (b"PK\3\4 broken", ["cannot be unpacked"]),
        (b"PAR1 broken", ["not a sound Parquet file"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_and_ambiguous_files(tmp_path, content, phrases):
    vhred("convert", f"--data={saved(tmp_path, content)}", f"--out={tmp_path}/out").assert_refused(*phrases)
    assert not (tmp_path / "out").exists()


def test_a_format_can_be_named(tmp_path):
    assert read(saved(tmp_path, "just\nsome\nlines"), format="text")[0] == [["just", "some", "lines"]]


def test_limits(tmp_path, monkeypatch):
    too_long = "x" * (documents.LONGEST_LINE + 2**21)
    for content in (f"a __eou__ b\n{too_long}", f'[\n["{too_long * 2}"]]'):
        vhred("convert", f"--data={saved(tmp_path, content)}").assert_refused("XYZ:2", "limit of 16,777,216")
    nested = b"a __eou__ b"
    for _ in range(4):
        nested = gzip.compress(nested)
    vhred("convert", f"--data={saved(tmp_path, nested)}").assert_refused("more than 3 archives")
    monkeypatch.setattr(documents, "UNPACKED_ALLOWANCE", 10**6)
    bomb = b"\n" * 10**7
    for path in (saved(tmp_path, gzip.compress(bomb)), zipped(tmp_path / "bomb.zip", {"a.txt": bomb})):
        vhred("convert", f"--data={path}").assert_refused("unpacks to more than")


@pytest.mark.parametrize(
    ("name", "dialogues", "turns"),
    [
        ("dailydialog", 13_118, 102_979),
        ("dailydialog/validation.zip", 1000, 8069),
        ("dailydialog/multireftest.json", 1000, 7740),
        ("cornell", 8066, 28_673),
        ("personachat", 1000, 15_602),
        ("schema_guided", 128, 1650),
        ("ubuntu/dialogueText.csv", 3333, None),
        ("ubuntu/validation_1000.csv", 1000, None),
        ("ubuntu/ubuntu_corpus_dev.csv", 99, None),
        ("chat", 6, None),
    ],
)
def test_real_corpora(corpora, name, dialogues, turns):
    found, _ = read(corpora / name)
    assert len(found) == dialogues
    assert turns in (None, sum(map(len, found)))
    assert not any("__eo" in turn or "+++$+++" in turn for dialogue in found for turn in dialogue)


def test_the_built_in_corpus():
    everything, _ = read("chitchat")
    dialogues = [each for each in everything if len(each) > 1]
    assert (len(everything), len(dialogues), max(map(len, dialogues))) == (7168, 4018, 564)
    assert max(len(turn.split()) for dialogue in dialogues for turn in dialogue) == 6414
