"""Files in the layouts that people have. Each is read right or refused, and the overview's flags read it the same."""

import json
import shlex

import pytest

from tests.support import ROOT, prepared, read, vhred

LAYOUTS = ROOT / "tests/layouts"
REFUSED = {"chatterbot": "YAML", "utf8_one_bad_byte": "csv:26: byte 0xE9"}
T = ["Is it open?", "Until six.", "Then I'll hurry.", "Take a coat."]
Q, A, Q2, A2 = T


def tidy(dialogues):
    return sorted([" ".join(turn.split()) for turn in turns] for turns in dialogues)


def assert_read_as(path, expected):
    assert tidy(read(path)[0]) == tidy(expected)
    flags = shlex.split(prepared(path).summary["readings"][0]["flags"])
    assert tidy(line["turns"] for line in vhred("convert", f"--data={path}", *flags).lines()) == tidy(expected), flags


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def pretty(value):
    return json.dumps(value, indent=1)


def said(*texts, role="role", text="content", names=("user", "assistant")):
    return [{role: names[place % 2], text: each} for place, each in enumerate(texts)]


def timed(times, **fields):
    return [{"sender": "AB"[n % 2], "text": T[n], "timestamp": time} | fields for n, time in enumerate(times)]


@pytest.mark.parametrize("expected", sorted(LAYOUTS.glob("*/*.expected.jsonl")), ids=lambda path: path.name)
def test_layouts(expected):
    name = expected.name.split(".")[0]
    (path,) = (each for each in expected.parent.iterdir() if each.name.split(".")[0] == name and each != expected)
    if name in REFUSED:
        outcome = vhred("convert", f"--data={path}")
        outcome.assert_refused(REFUSED[name])
        assert " --" not in outcome.err
    else:
        assert_read_as(path, [json.loads(line) for line in expected.read_text("utf-8").splitlines()])


ONE_DIALOGUE = {
    "any key": lines({"id": 1, "tags": ["a", "b"], "gespraech": T}),
    "any key, objects": lines({"data": said(*T)}, {"data": []}),
    "struct of lists": lines({"turns": {"speaker": [0, 1, 0, 1], "utterance": T, "turn_id": list("0123")}}),
    "named pairs": lines({"dialog": list(zip(["Ann", "Bo"] * 2, T, strict=True))}),
    "list of exchanges": lines({"conversation": [{"human": Q, "assistant": A}, {"human": Q2, "assistant": A2}]}),
    "list of pairs": lines({"dialog": [[Q, A], [Q2, A2]]}),
    "prefixed list": lines({"utterances": [f"{'MW'[n % 2]}: {turn}" for n, turn in enumerate(T)]}),
    "hh-rlhf": lines(
        {
            "chosen": f"\n\nHuman: {Q}\n\nAssistant: {A}\n\nHuman: {Q2}\n\nAssistant: {A2}",
            "rejected": f"\n\nHuman: {Q}\n\nAssistant: No.",
        }
    ),
    "guanaco": lines({"text": f"### Human: {Q}### Assistant: {A}### Human: {Q2}### Assistant: {A2}"}),
    "prompt transcript": lines({"prompt": f"Human: {Q}\nAssistant: {A}\nHuman: {Q2}\nAssistant:", "completion": A2}),
    "ultrafeedback": lines({"prompt": Q, "chosen": said(*T), "rejected": said(Q, "No."), "messages": said(*T)}),
    "preference lists": lines({"prompt": said(Q, A, Q2), "chosen": said("", A2)[1:], "rejected": said("No.")}),
    "prompt and whole chosen": lines({"prompt": Q, "chosen": said(*T), "rejected": said(Q, "No.")}),
    "context list": lines({"context": [Q, A, Q2], "response": A2}),
    "chatglm": lines({"query": Q2, "response": A2, "history": [[Q, A]]}),
    "questions and answers": lines({"story": "A shop.", "questions": [Q, Q2], "answers": [A, A2]}),
    "personachat json": pretty(
        {"train": [{"personality": ["i row."], "utterances": [{"history": T[:3], "candidates": ["No.", A2]}]}]}
    ),
    "wrapper": pretty({"version": "1.0", "data": [{"id": 1, "messages": said(*T)}]}),
    "wrapper of lists": pretty({"conversations": [T]}),
    "wrapper under a known name": json.dumps({"conversations": [{"id": 1, "messages": said(*T)}]}),
    "topical-chat": pretty({"t_1": {"article_url": "x", "content": said(*T, role="agent", text="message")}}),
    "lists by id": json.dumps({"a17": T}),
    "newest first in a record": lines(*[{"id": 1, "messages": timed([1, 2, 3, 4])[::-1]}], {"id": 2, "messages": []}),
    "messages in json lines": lines(*timed([1, 2, 3, 4], conversation_id="x")[::-1]),
    "array of messages": pretty(said(*T)),
    "user and system": lines({"messages": said(*T, names=("user", "system"))}),
    "discord": pretty(
        {
            "guild": {"id": "1", "name": "g"},
            "messages": [
                {"id": str(n), "type": kind, "timestamp": f"2024-01-01T10:0{n}:00+01:00", "content": text}
                | {"author": {"id": n % 2, "name": "AB"[n % 2]}, "attachments": []}
                for n, (kind, text) in enumerate([*(("Default", t) for t in T), ("ChannelPinnedMessage", "Pinned.")])
            ],
        }
    ),
    "telegram": pretty(
        {
            "name": "Bo",
            "type": "personal_chat",
            "messages": [
                {"id": 0, "type": "service", "date": "2024-01-01T09:00:00", "actor": "A", "text": ""},
                *(
                    {
                        "id": n + 1,
                        "type": "message",
                        "date": f"2024-01-01T10:0{n}:00",
                        "from": "AB"[n % 2],
                        "text": text,
                    }
                    for n, text in enumerate([Q, ["Until ", {"type": "bold", "text": "six"}, "."], Q2, A2])
                ),
            ],
        }
    ),
    "telegram account": pretty({"about": "x", "chats": {"list": [{"name": "Bo", "messages": timed([1, 2, 3, 4])}]}}),
    "slack": pretty(
        [
            {"type": "message", "subtype": "channel_join", "user": "U1", "text": "joined", "ts": "1700000000.1"},
            *({"type": "message", "user": f"U{n % 2}", "text": t, "ts": f"170000001{n}.1"} for n, t in enumerate(T)),
        ]
    ),
    "chatgpt": pretty(
        [
            {
                "title": "Shop",
                "create_time": 1,
                "mapping": {"n0": {"parent": None, "message": None}}
                | {
                    f"n{n + 1}": {
                        "parent": f"n{n}",
                        "message": {"author": {"role": each["role"]}, "content": {"parts": [each["content"]]}},
                    }
                    for n, each in enumerate(said(*T))
                },
            }
        ]
    ),
    "oasst messages": lines(
        *(
            {"message_id": f"m{n}", "parent_id": f"m{n - 1}" if n else None, "message_tree_id": "m0"} | said(*T)[n]
            for n in (2, 0, 3, 1)
        )
    ),
    "twitter.csv": "tweet_id,author_id,inbound,created_at,text,response_tweet_id,in_response_to_tweet_id\n"
    + "".join(f"{n + 1},{'ab'[n % 2]},True,Tue Oct 31 22:1{n}:47 +0000 2017,{T[n]},,{n or ''}\n" for n in (3, 2, 1, 0)),
    "meld.csv": "Sr No.,Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID,Season,Episode,StartTime\n"
    + "".join(f'{n},{T[n]},{"AB"[n % 2]},joy,0,{n},8,21,"00:16:1{n},059"\n' for n in range(4)),
    "discord.csv": "AuthorID,Author,Date,Content,Attachments,Reactions\n"
    + "".join(f'"{n % 2}","{"AB"[n % 2]}","04/20/2023 0{n + 1}:00 PM","{T[n]}","",""\n' for n in range(4)),
    "date and time.csv": "chat,date,time,from,text\n"
    f"1,14/03/2024,00:01,B,{A2}\n1,13/03/2024,23:58,A,{Q}\n1,14/03/2024,00:00,A,{Q2}\n1,13/03/2024,23:59,B,{A}\n",
    "past midnight.csv": f"chat,time,text\n1,23:58,{Q}\n1,23:59,{A}\n1,00:00,{Q2}\n1,00:01,{A2}\n",
    "month names.csv": "chat,sent_at,text\n"
    + "".join(f'1,"Mar {8 + n}, 2024 at 3:00 PM",{T[n]}\n' for n in (3, 1, 2, 0)),
    "turn columns.csv": f"id,turn10,turn1,turn2,turn9,turn11\n7,{A2},{Q},{A},{Q2},\n",
    "exchanges.csv": f"conversation_id,turn,question,answer\n1,2,{Q2},{A2}\n1,1,{Q},{A}\n",
    "repeated id.csv": "id,speaker,text\n" + "".join(f"5,{'AB'[n % 2]},{T[n]}\n" for n in range(4)),
    "printed messages.csv": 'id,messages\n1,"' + str(said(*T)).replace('"', '""') + '"\n',
    "dialogsum.csv": 'id,dialogue,summary\n1,"'
    + "\n".join(f"#Person{n % 2}#: {T[n]}" for n in range(4))
    + '",A shop.\n',
    "one column.csv": 'dialogue\n"' + "\n".join(f"{'AB'[n % 2]}: {T[n]}" for n in range(4)) + '"\n',
    "marked context.csv": f"context,response\n{Q} __eou__ {A} __eou__ {Q2},{A2}\n",
    "tabs.txt": "\t".join(T),
    "role and tab.txt": "".join(f"{['user', 'bot'][n % 2]}\t{T[n]}\n" for n in range(4)),
    "speaker and tab.txt": "".join(f"{['ann', 'bo'][n % 2]}\t{T[n]}\n" for n in range(4)),
    "iphone.txt": "[1/13/24, 9:00:00\u202fPM] Bo: \u200eMessages are end-to-end encrypted.\n"
    + "".join(f"[1/13/24, 9:0{n}:10\u202fPM] {['Ann Lee', '+44 7700 900123'][n % 2]}: {T[n]}\n" for n in range(4))
    + "\u200e[1/13/24, 9:05:00\u202fPM] Ann Lee: \u200eimage omitted\n",
    "android.txt": "13.01.24, 21:00 - Ann added Bo\n13.01.24, 21:00 - Bo: <Media omitted>\n"
    + "".join(f"13.01.24, 21:0{n} - {'AB'[n % 2]}: {T[n]}\n" for n in range(4)),
    "irc.txt": "=== bo has joined\n" + "".join(f"[10:0{n}] <{['ann', 'bo'][n % 2]}> {T[n]}\n" for n in range(4)),
    "script.txt": f"[Scene: A shop.]\n\nAnn: {Q}\n\nDr. Bo (calmly): Until\nsix.\n\n"
    f"(A bell rings.)\n\nAnn: {Q2}\n\nDr. Bo: {A2}",
    "roles.txt": f"System: Be brief.\nUser: {Q}\nAssistant: {A}\nUser: {Q2}\nAssistant: {A2}\n",
}


@pytest.mark.parametrize("name", ONE_DIALOGUE)
def test_one_dialogue_in_many_layouts(tmp_path, name):
    (tmp_path / name).write_text(ONE_DIALOGUE[name], "utf-8")
    assert [turns for turns in tidy(read(tmp_path / name)[0]) if turns] == [T]
    assert_read_as(tmp_path / name, read(tmp_path / name)[0])


OTHERS = {
    "alpaca": (lines({"instruction": "Add up.", "input": "1, 2", "output": "3"}), [["Add up. 1, 2", "3"]]),
    "dolly": (lines({"instruction": Q, "context": "A shop.", "response": A, "category": "qa"}), [[Q, A]]),
    "kto": (lines(*({"prompt": Q, "completion": t, "label": t == A} for t in (A, "No."))), [[Q, A]]),
    "columns": (json.dumps({"question": [Q, Q2], "answer": [A, A2]}), [[Q, A], [Q2, A2]]),
    "pandas": (json.dumps({"input": {"0": Q, "1": Q2}, "output": {"0": A, "1": A2}}), [[Q, A], [Q2, A2]]),
    "one agent.csv": (f"chat,agent,text\n1,Ann,{Q}\n1,Ann,{A}\n2,Bo,{Q2}\n2,Bo,{A2}", [[Q, A], [Q2, A2]]),
    "quoted.tsv": (f'"{Q}"\t"{A}"\n"{Q2}"\t"{A2}"', [[Q, A], [Q2, A2]]),
    "acts.csv": (
        f"act,scene,character,line\n1,1,A,{Q}\n1,1,B,{A}\n1,2,A,{Q2}\n1,2,B,{A2}\n2,2,A,{Q}\n2,2,B,{A2}",
        [[Q, A], [Q2, A2], [Q, A2]],
    ),
    "ids in each split.csv": (
        f"split,chat,text\ntrain,1,{Q}\ntrain,1,{A}\ntest,1,{Q2}\ntest,1,{A2}",
        [[Q, A], [Q2, A2]],
    ),
    "greeting first.tsv": (f"hi\thello\n{Q}\t{A}", [["hi", "hello"], [Q, A]]),
    "lines of pairs": (lines([["Ann", Q], ["Bo", A]], [["Ann", Q2], ["Bo", A2]]), [[Q, A], [Q2, A2]]),
    "rules.txt": (f"{Q}\n{A}\n-----\n{Q2}\n{A2}", [[Q, A], [Q2, A2]]),
    "llama": (lines({"text": f"<s>[INST] {Q} [/INST] {A} </s><s>[INST] {Q2} [/INST] {A2} </s>"}), [T]),
    "chatml": (lines({"text": f"<|im_start|>user\n{Q}<|im_end|>\n<|im_start|>assistant\n{A}<|im_end|>"}), [[Q, A]]),
    "class label": (lines({"turns": T, "label": 0}), [T]),
    "weight": (lines({"messages": [m | {"weight": int(m["content"] != A)} for m in said(*T)]}), [[Q], [Q2, A2]]),
    "list in a reply": (
        lines({"chosen": f"Human: {Q}\n\nAssistant: Bring:\nCoat: one\nHat: two"}),
        [[Q, "Bring: Coat: one Hat: two"]],
    ),
    "tree": (
        lines({"text": Q, "replies": [{"text": A, "replies": [{"text": Q2}]}, {"text": A2, "replies": []}]}),
        [[Q, A, Q2], [Q, A2]],
    ),
    "scene names.csv": (
        f"scene,character,line\nShop,A,{Q}\nShop,B,{A}\nStreet,A,{Q2}\nStreet,B,{A2}\nShop,B,{Q}\nShop,A,{A2}\n",
        [[Q, A], [Q2, A2], [Q, A2]],
    ),
    "scenes.txt": (f"SCENE 1\nANN: {Q}\nBO: {A}\nSCENE 2\nANN: {Q2}\nBO: {A2}\n", [[Q, A], [Q2, A2]]),
    "swallowed.csv": ('chat,who,text\n1,A,"Hi\n1,B,Yo\n2,A,It is 27"\n2,B,ok', [['"Hi', "Yo"], ['It is 27"', "ok"]]),
    "two lines.csv": ('question,answer\nOpen?,"Yes.\nWell, mostly."\n', [["Open?", "Yes. Well, mostly."]]),
    "lower case pairs.txt": (
        "how are you\tfine thanks\nis it open\tuntil six\n",
        [["how are you", "fine thanks"], ["is it open", "until six"]],
    ),
    "colons.txt": (f"{Q}\nNote: until six.\n\n{Q2}\n{A2}\n", [[Q, "Note: until six."], [Q2, A2]]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_meaning_is_kept(tmp_path, name):
    content, expected = OTHERS[name]
    (tmp_path / name).write_text(content, "utf-8")
    assert_read_as(tmp_path / name, expected)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("Frage,Antwort\nOffen?,Ja\nWann?,Um sechs", ["Frage, Antwort", "--text_column"]),
        ("text,label\nGreat film,1\nDull film,0", ["text, label", "--dialogue_column"]),
        ("visit,speaker,text\na,A,hi\na,B,yo\nb,A,hey\nb,B,ho", ["--dialogue_column=visit"]),
        ("chat,turn,text\n1,2,a\n1,1,b\n1,1,c\n1,3,d\n1,2,e\n1,4,f", ["'turn' repeat", "--dialogue_column"]),
        ('chat,who,text\n1,A,"a, b"\n1,A,"Hi\n1,B,Yo\n2,A,It is 27"', [":3", "quotation mark"]),
        (lines({"question": Q, "answer": A, "response": A2}), ["both", "--text_column"]),
        (lines({"turns": [{"speaker": "A", "said": Q}]}), ["--text_column=turns.said"]),
        ("name: bot\nintents:\n  - greet\n\nreplies:\n  - hello", ["YAML"]),
        ("1\n00:00:01,000 --> 00:00:02,000\nHi\n\n2\n00:00:03,000 --> 00:00:04,000\nYo", ["subtitles"]),
        ("Ann [at 10:00] Hi\n\nBo [at 10:01] Yo", ["a log in an unknown layout"]),
        ("Customer message\tAgent reply\nAny tea?\tYes.", ["Customer message, Agent reply"]),
        ("<talk>\n<s>Hi</s2>\n\n<s>Yo</s2>\n</talk>", ["XML"]),
        ("text:hi\tlabels:yo\n\ntxt:hey\tlabels:ho\ntext:a\tlabels:b", [":3", "ParlAI"]),
        ("1 hi\tyo\n2 a\tb\n\nhey\tho\n1 c\td", [":4", "ParlAI"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, content, phrases):
    (tmp_path / "file").write_text(content)
    vhred("convert", f"--data={tmp_path}/file").assert_refused(*phrases)
