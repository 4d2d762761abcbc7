"""What a table or a page needs of a run. `vhred_jax.Run` is one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from vhred_jax.config import Config, Decoding, Scoring
    from vhred_jax.corpus.records import Given
    from vhred_jax.decoding.generate import Generated
    from vhred_jax.decoding.writer import Writer
    from vhred_jax.evaluation.estimates import Evaluation
    from vhred_jax.runs.folder import RunFolder, RunRecord
    from vhred_jax.runs.selection import Selection


class OpenedRun(Protocol):
    checkpoint: str

    @property
    def folder(self) -> RunFolder: ...

    @property
    def record(self) -> RunRecord: ...

    @property
    def config(self) -> Config: ...

    @property
    def writer(self) -> Writer: ...

    def evaluate(self, selection: Selection, scoring: Scoring, decoding: Decoding) -> Evaluation: ...

    def generate(self, contexts: Iterable[Given], decoding: Decoding) -> Iterator[Generated]: ...
