"""No text from a file, a name or a model controls the terminal."""

import io
import json
import logging
import random
import sys
import unicodedata
import zipfile

from tests.support import vhred, write_jsonl
from vhred_jax.terminal import escaped, escaping_output, progress_bar, show_messages

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b1m\x08\r\x7f"


def controls_in(text):
    return {each for each in text if unicodedata.category(each) == "Cc"} - {"\n", "\t"}


def test_a_line_of_json_keeps_its_value():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices([*map(chr, range(0xA2)), *'\\\\\\"é你🙂'], k=30))
        line = escaped(json.dumps(text, ensure_ascii=False))
        assert (json.loads(line), controls_in(line)) == (text, set())


def test_ordinary_text_is_unchanged():
    text = "a\tb\r\nÇa va ? 你好 🙂 \\u001b\n"
    assert escaped(text) == text


def test_headers_zip_members_and_run_names_are_escaped(tmp_path):
    on_one_line = ESCAPES.replace("\r", "")
    (tmp_path / "table.csv").write_text(f'dialogue_id,text,"a{on_one_line}"\n1,hi,2\n1,yes,3\n', "utf-8")
    with zipfile.ZipFile(tmp_path / "corpus.zip", "w") as archive:
        archive.writestr(f"{ESCAPES}.jsonl", '{"turns": ["a", "b"]}\n{"turns": [\n')
    for arguments in (
        ["convert", f"--data={tmp_path}/table.csv", f"--text_column=b{ESCAPES}"],
        ["convert", f"--data={tmp_path}/corpus.zip"],
        ["chat", f"--workdir={ESCAPES}"],
    ):
        _, out, err = vhred(*arguments)
        assert "title" in err
        assert not controls_in(out + err)


def test_converted_dialogues_keep_their_control_characters(tmp_path):
    turns = ["a\x1b[2J\x9bb\x7fc", "fine"]
    outcome = vhred("convert", f"--data={write_jsonl(tmp_path / 'a.jsonl', [turns])}")
    assert [line["turns"] for line in outcome.lines()] == [turns]
    assert not controls_in(outcome.out)


def test_the_librarys_messages_are_escaped(capsys):
    show_messages()
    logging.getLogger("vhred_jax.anywhere").info("\rRead %s.", "\x1b[2J")
    assert capsys.readouterr().err == "\\u000dRead \\u001b[2J.\n"


def test_progress_bars_still_redraw(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    show_messages()
    with escaping_output(), progress_bar("outer", 2, "it"), progress_bar("inner", 2, "it"):
        logging.getLogger("vhred_jax").info("A message.")
    shown = terminal.getvalue()
    assert "\router" in shown and "\x1b[A" in shown and "A message.\n" in shown
    assert "\router" in shown.partition("A message.")[2]
    assert "\\u" not in shown
