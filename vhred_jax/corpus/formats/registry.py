"""Telling a file's format from its content."""

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format
from vhred_jax.corpus.formats.chat import CONVOKIT, JSON
from vhred_jax.corpus.formats.cornell import CORNELL
from vhred_jax.corpus.formats.markers import MARKERS
from vhred_jax.corpus.formats.parlai import PARLAI
from vhred_jax.corpus.formats.plain_text import PLAIN_TEXT, is_yaml, other_kind
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.formats.scripts import SCRIPT
from vhred_jax.corpus.formats.tables import TABLE, UBUNTU
from vhred_jax.corpus.formats.tabs import PARALLEL, TABS
from vhred_jax.errors import UserError

# The most particular first, since a file goes to the first that recognises it.
_IN_ORDER = (CONVOKIT, JSON, CORNELL, UBUNTU, PARLAI, TABLE, MARKERS, TABS, SCRIPT, PLAIN_TEXT, PARALLEL)
FORMATS = {each.name: each for each in _IN_ORDER}


def format_of(document: Document, reading: Reading) -> Format | None:
    if reading.format != "auto":
        return FORMATS[reading.format]
    if is_parquet(document):
        return TABLE
    candidates = (CONVOKIT, JSON) if is_yaml(document) else _IN_ORDER
    return next((each for each in candidates if each.recognises(document, reading)), None)


def unclear_format(document: Document) -> UserError:
    kind = other_kind(document)
    if not kind:
        advice = (
            "It is not JSON, and has no header, names, turn markers or blank lines between dialogues. "
            "If it is one dialogue with a turn on each line, give --format=text"
        )
    elif kind.startswith("a table"):
        advice = f"It looks like {kind}. Add one, with names such as dialogue_id, speaker and text"
    else:
        advice = f"It looks like {kind}. Save the dialogues as JSON or CSV"
    return UserError(f"{document.name}: the format is not clear. {advice}.")
