"""The command that describes and converts a corpus."""

import dataclasses
import logging
import sys

from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import (
    Command,
    data_setting,
    output_setting,
)
from vhred_jax.config import BUILT_IN_CORPUS, SOURCE_HELP, Reading
from vhred_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class ConvertOptions(Settings):
    data: str = data_setting(BUILT_IN_CORPUS, SOURCE_HELP)
    out: str = output_setting(
        "", "FILE.jsonl for one file, a folder for split files, or tfds:NAME. By default, standard output."
    )
    keep_speakers: bool = output_setting(False, "Also write who speaks each turn, for training with --speakers.")


def convert(given: Given) -> int:
    """Describe any source, and write its dialogues in our JSON Lines or as a TensorFlow dataset."""
    from vhred_jax.corpus import convert, overview
    from vhred_jax.corpus.prepared import prepare

    chosen = given.make(ConvertOptions)
    if chosen.out:
        convert.check_free(chosen.out)
    prepared = prepare(chosen.data, given.make(Reading))
    overview.describe(prepared)
    if chosen.out:
        logging.getLogger(__name__).info("Wrote %s.", convert.write(prepared, chosen.out, chosen.keep_speakers))
    else:
        convert.write_lines(prepared, sys.stdout, chosen.keep_speakers)
    return 0


COMMANDS = {"convert": Command(convert, (ConvertOptions, Reading))}
