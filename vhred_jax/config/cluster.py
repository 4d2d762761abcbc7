"""The settings of a launch on several hosts."""

import dataclasses
from functools import partial

from vhred_jax.errors import UserError
from vhred_jax.settings import Settings, setting

_cluster = partial(setting, group="Several hosts")


@dataclasses.dataclass(frozen=True)
class Cluster(Settings):
    """How this process finds the others of its launch."""

    distributed: bool = _cluster(False, "Join the other processes of a Slurm, MPI, Kubernetes or Cloud TPU launch.")
    coordinator_address: str = _cluster("", "HOST:PORT of process 0, where nothing is detected.")
    num_processes: int = _cluster(0, "Processes in the launch, with coordinator_address.", at_least=0)
    process_id: int = _cluster(-1, "This process's number from 0, with coordinator_address.", at_least=-1)
    host_timeout_seconds: int = _cluster(
        100, "How long to wait for a host that has died or cannot be reached.", at_least=1
    )

    @property
    def has_several_hosts(self) -> bool:
        return self.distributed or bool(self.coordinator_address)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = (bool(self.coordinator_address), self.num_processes > 0, self.process_id >= 0)
        if any(given) and not all(given):
            raise UserError("--coordinator_address, --num_processes and --process_id go together: give all three.")
        if self.process_id >= self.num_processes:
            raise UserError(f"--process_id={self.process_id} must be below --num_processes={self.num_processes}.")
        host, _, port = self.coordinator_address.rpartition(":")
        if self.coordinator_address and not (host and port.isdecimal()):
            raise UserError(f"--coordinator_address={self.coordinator_address} must have the form HOST:PORT.")
