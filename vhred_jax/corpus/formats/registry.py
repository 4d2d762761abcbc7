"""Telling a file's format from its content."""

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format
from vhred_jax.corpus.formats.chat import JSON
from vhred_jax.corpus.formats.convokit import CONVOKIT
from vhred_jax.corpus.formats.cornell import CORNELL
from vhred_jax.corpus.formats.markers import MARKERS
from vhred_jax.corpus.formats.message_table import TABLE
from vhred_jax.corpus.formats.parlai import PARLAI
from vhred_jax.corpus.formats.plain_text import PLAIN_TEXT
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.formats.ubuntu import UBUNTU

# The most particular first, since a file goes to the first that recognises it.
FORMATS = {each.name: each for each in (CONVOKIT, JSON, CORNELL, UBUNTU, PARLAI, TABLE, MARKERS, PLAIN_TEXT)}


def format_of(document: Document, reading: Reading) -> Format | None:
    if reading.format != "auto":
        return FORMATS[reading.format]
    candidates = (UBUNTU, TABLE) if is_parquet(document) else FORMATS.values()
    return next((each for each in candidates if each.recognises(document, reading)), None)
