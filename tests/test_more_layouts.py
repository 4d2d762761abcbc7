"""Chat exports, templates and public corpora as they are saved, and what else a corpus says of itself."""

import json

import pytest

from tests.support import prepared, read, vhred
from tests.test_layouts import A2, Q2, A, Q, T, assert_read_as, lines, pretty

SPOKEN = [(n, ["Ann", "Bo"][n % 2], text) for n, text in enumerate(T)]
RULE = "=" * 62


def each(template):
    return "".join(template.format(n=n, name=name, text=text) for n, name, text in SPOKEN)


def templated(template, roles):
    return lines({"text": "".join(template.format(roles[n % 2], text) for n, text in enumerate(T))})


ONE_DIALOGUE = {
    "line.txt": "[LINE] Chat history with Bo\nSaved on: 01/03/2024, 10:00\n\nMon, 01/01/2024\n"
    f"23:58\tAnn\t{Q}\n23:59\tBo\t{A}\n23:59\tBo\t[Sticker]\n\nTue, 01/02/2024\n00:01\tAnn\t{Q2}\n00:02\tBo\t{A2}\n",
    "kakao.txt": "Bo with KakaoTalk Chats\n\n--------- Monday, January 1, 2024 ---------\n"
    + each("[{name}] [10:0{n} AM] {text}\n"),
    "discord.txt": f"{RULE}\nGuild: Shop\n{RULE}\n\n"
    + each("[01/01/2024 10:0{n}] {name}\n{text}\n\n{{Reactions}}\nx (2)\n\n")
    + f"{RULE}\nExported 4 message(s)\n{RULE}\n",
    "zoom.txt": each("10:0{n}:00 From {name} to Everyone:\n\t{text}\n"),
    "qq.txt": each("2024-01-01 10:0{n}:00 {name}(12345)\n{text}\n\n"),
    "telegram.txt": each("{name}, [01.02.2024 10:0{n}]\n{text}\n\n"),
    "transcript.txt": each("{name}  {n}0:15\n{text}\n\n"),
    "dashes.txt": each("- {text}\n") + "\n- Alone.",
    "brackets.txt": each("[{name}] {text}\n") + "\n[Ann] Alone.",
    "skype": pretty(
        {
            "conversations": [
                {
                    "MessageList": [
                        {"from": name, "content": text, "originalarrivaltime": f"2024-01-01T10:0{n}:00.000Z"}
                        | {"messagetype": "RichText" if n < 4 else "Event/Call"}
                        for n, name, text in [*SPOKEN, (4, "Ann", "<partlist/>")][::-1]
                    ]
                }
            ]
        }
    ),
    "matrix": lines(
        {"messages": [{"sender": name, "content": {"msgtype": "m.text", "body": text}} for _, name, text in SPOKEN]}
    ),
    "coqa": lines(
        {
            "story": "A shop.",
            "questions": [{"input_text": text, "turn_id": 1} for text in (Q, Q2)],
            "answers": [{"span_text": "A shop", "input_text": text, "turn_id": 1} for text in (A, A2)],
        }
    ),
    "coqa in columns": lines({"questions": [Q, Q2], "answers": {"input_text": [A, A2], "answer_start": [0, 1]}}),
    "llama 3": templated("<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>", ["user", "assistant"]),
    "gemma": templated("<start_of_turn>{}\n{}<end_of_turn>\n", ["user", "model"]),
    "alpaca": templated("### {}:\n{}\n\n", ["Instruction", "Response"]),
    "babi.txt": f"1 {Q}\t{A}\n2 shop_1 R_phone shop_1_phone\n3 {Q2}\t{A2}\n",
    "switchboard.csv": f"conversation_no,caller,text\n1,A,Is it\n1,A,open?\n1,B,{A}\n1,A,{Q2}\n1,B,{A2}\n",
    "counselling.csv": "transcript_id,interlocutor,utterance_text\n" + each("7,{name},{text}\n"),
    "full-width id.csv": "chat,speaker,text\n" + each("12,{name},{text}\n").replace("12", "\uff11\uff12", 1),
    "totals.csv": "text,speaker,likes\n" + each("{text},{name},{n}\n") + "Total,,6\n",
    "totals in a dialogue.csv": "speaker,chat,text\n" + each("{name},0,{text}\n") + "Grand Total:,0,4\n,,\n",
    "break in the header.csv": 'chat,speaker,text,"Notes\n(optional)"\n' + each("7,{name},{text},\n"),
    "break in the first name.csv": 'Export\n"Dialogue\nID";speaker;text\n' + each("7;{name};{text}\n"),
}


@pytest.mark.parametrize("name", ONE_DIALOGUE)
def test_one_dialogue(tmp_path, name):
    (tmp_path / name).write_text(ONE_DIALOGUE[name], "utf-8")
    assert_read_as(tmp_path / name, [T, ["Alone."]] if "Alone." in ONE_DIALOGUE[name] else [T])


def test_a_line_with_the_day_dates_the_messages_below_it(tmp_path):
    (tmp_path / "log").write_text("".join(f"\n2024/01/0{day}(月)\n" + each("10:00\t{name}\t{text}\n") for day in "123"))
    assert read(tmp_path / "log")[0] == [T] * 3


def test_the_patterns_of_an_intent_are_no_dialogue(tmp_path):
    (tmp_path / "file").write_text(pretty({"intents": [{"tag": "hours", "patterns": [Q, Q2], "responses": [A]}]}))
    vhred("convert", f"--data={tmp_path}/file").assert_refused("alternatives")


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_split_column_gives_the_splits(tmp_path, kind):
    names = ["train"] * 300 + ["Dev", "test", "train"]
    rows = [{"split": split, "question": f"Is {n} open?", "answer": A} for n, split in enumerate(names)]
    table = "split,question,answer\n" + "".join(",".join(row.values()) + "\n" for row in rows)
    (path := tmp_path / f"pairs.{kind}").write_text(table if kind == "csv" else lines(*rows))
    data = prepared(path)
    assert [data.size(split) for split in ("train", "validation", "test")] == [301, 1, 1]
    assert [record.turns for record in data.records("test")] == [["Is 301 open?", A]]
    path.write_text(path.read_text().replace("Dev", "later"))
    vhred("convert", f"--data={path}").assert_refused(f":{302 if kind == 'csv' else 301}:", "'split'", "=none")
    assert prepared(path, split_column="none").was_split_here


def test_a_split_column_of_any_name_can_be_chosen(tmp_path):
    rows = each("train,1,{name},{text}\n") + each("test,1,{name},{text}!\n")
    (path := tmp_path / "chats.csv").write_text("fold,chat,speaker,text\n" + rows)
    assert [record.turns for record in prepared(path, split_column="fold").records("train")] == [T]
    vhred("convert", f"--data={path}", "--split_column=part").assert_refused("'part'", "fold, chat")
    path.write_text("split,chat,speaker,text\n" + rows)
    assert list(map(len, read(path, split_column="none")[0])) == [4, 4]


def test_a_total_that_is_spoken_is_kept(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("question,answer\nTotal,12\nTotal?,12 pounds\n")
    assert read(path) == ([["Total", "12"], ["Total?", "12 pounds"]], {})
    path.write_text(path.read_text() + "Total,12\n")
    assert read(path)[1] == {"rows of totals": 1}


def test_chinese_is_counted_by_the_character(tmp_path):
    (tmp_path / "train.jsonl").write_text(lines(["你好 my friend", "今天好吗"]))
    (tmp_path / "valid.jsonl").write_text(lines(["你今天", "好冷 friend"]))
    sizes = prepared(tmp_path).summary["splits"]
    assert (sizes["train"]["words"], sizes["train"]["longest_turn"]) == (8, 4)
    assert (sizes["validation"]["words"], sizes["validation"]["unknown_words"]) == (6, 1)


def test_a_tensorflow_dataset_keeps_threads_labels_and_background(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    dialogue = {"turns": [Q, A], "labels": {"act": ["question", "inform"]}, "background": ["A shop."], "thread": "t"}
    (tmp_path / "one.jsonl").write_text(json.dumps(dialogue))
    assert vhred("convert", f"--data={tmp_path}/one.jsonl", "--out=tfds:one").status == 0
    assert vhred("convert", "--data=tfds:one").lines() == [dialogue]
