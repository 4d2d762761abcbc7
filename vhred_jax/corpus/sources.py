"""What `--data` and `--input` can name."""

from pathlib import Path

from vhred_jax.config import BUILT_IN_CORPUS
from vhred_jax.corpus.jsonl import Dialogue, read_jsonl
from vhred_jax.errors import UserError

UNSPLIT = "all"

_SPLIT_OF_NAME = {"train": "train", "test": "test"} | dict.fromkeys(("validation", "valid", "val", "dev"), "validation")


def read_source(source: str, encoding: str = "") -> dict[str, list[Dialogue]]:
    """The source's dialogues by split; under the one key `UNSPLIT` where it has no splits of its own."""
    if source == BUILT_IN_CORPUS:
        return {UNSPLIT: _read_chitchat()}
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise UserError(f"{source!r} does not exist. Give a JSON Lines file, a folder, or `{BUILT_IN_CORPUS}`.")
    files = _split_files(path) if path.is_dir() else {UNSPLIT: path}
    splits = {split: read_jsonl(file, encoding) for split, file in files.items()}
    for split, dialogues in splits.items():
        if not dialogues:
            raise UserError(f"{files[split]} is empty: it holds no dialogues.")
    return splits


def located(source: str) -> str:
    """The source, named so that it is found from any working directory."""
    return source if source in (BUILT_IN_CORPUS, "") else str(Path(source).expanduser().absolute())


def _split_files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        split = _SPLIT_OF_NAME.get(file.stem.lower())
        if split and file.suffix.lower() in (".jsonl", ".json", ".ndjson"):
            if split in files:
                raise UserError(f"{files[split]} and {file} both claim to be the {split} split: keep one.")
            files[split] = file
    if not files:
        raise UserError(f"{folder} holds no train.jsonl, validation.jsonl or test.jsonl.")
    return files


def _read_chitchat() -> list[Dialogue]:
    import chitchat_dataset  # only here, so that training from a file works without it

    return [list(turns) for turns in chitchat_dataset.ConversationDataset()]
