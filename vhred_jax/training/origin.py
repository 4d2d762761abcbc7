"""What a launch starts from: a run that has begun, or the run of `--init_from`, on whichever host has it."""

from pathlib import Path
from typing import NamedTuple

from vhred_jax.runs import step_folders
from vhred_jax.runs.export import open_run
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.record import RunRecord


class Origin(NamedTuple):
    begun: RunRecord | None
    donor: RunRecord | None  # only for a new run: one that has begun no longer needs the other's folder


def find_origin(workdir: str | Path, init_from: str) -> Origin:
    """On this host. It needs no JAX."""
    folder = RunFolder(workdir)
    folder.check_usable()
    if folder.holds_run():
        return Origin(folder.read_record(), None)
    return Origin(None, open_run(init_from).read_record() if init_from else None)


def find_origin_among_hosts(workdir: str | Path, init_from: str) -> Origin:
    """The host that has it becomes the primary, since hosts may be numbered otherwise at every start."""
    from vhred_jax.devices import hosts

    folder = RunFolder(workdir)
    state = [folder.read_record().to_json(), step_folders.steps_in(folder.checkpoints)] if folder.holds_run() else []
    states = hosts.gather(state)
    have_donor = hosts.gather(bool(init_from) and open_run(init_from).holds_run())
    holders = [process for process, each in enumerate(states) if each]
    if other := next((process for process in holders if states[process] != states[holders[0]]), None):
        raise hosts.SharedError(
            f"Processes {holders[0]} and {other} see different runs or checkpoints in {folder}. "
            "Move away the folder that is not wanted."
        )
    if holders:
        hosts.choose_primary(holders[0])
    else:
        hosts.choose_primary(have_donor.index(True) if any(have_donor) else 0)
    found = hosts.from_primary(lambda: [each and each.to_json() for each in find_origin(workdir, init_from)])
    return Origin(*(RunRecord.from_json(each, "run.json") if each else None for each in found))
