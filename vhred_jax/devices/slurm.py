"""Which GPUs a Slurm task takes. JAX would give each task one, by its rank on the node, whatever it can see."""

import re
from collections.abc import Mapping

from vhred_jax.errors import UserError


def local_device_ids(environment: Mapping[str, str]) -> list[int] | None:
    """The task's share of its node's GPUs, numbered as it sees them. None leaves the choice to JAX."""
    needed = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID")
    if "JAX_LOCAL_DEVICE_IDS" in environment or not all(name in environment for name in needed):
        return None
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    visible = len(listed.split(",")) if listed else on_node
    if not visible:
        return None
    tasks = _tasks_per_node(environment["SLURM_STEP_TASKS_PER_NODE"])[int(environment["SLURM_NODEID"])]
    # Slurm may already have divided them, as with --gpus-per-task. Then a task sees only its own.
    if visible < max(tasks, on_node) or visible == int(environment.get("SLURM_GPUS_PER_TASK", 0)):
        return list(range(visible))
    if visible % tasks:
        raise UserError(f"{tasks} tasks cannot share this node's {visible} GPUs evenly. Change --ntasks-per-node.")
    share, rank = visible // tasks, int(environment["SLURM_LOCALID"])
    return list(range(rank * share, (rank + 1) * share))


def _tasks_per_node(text: str) -> list[int]:
    """`2(x3),1` is [2, 2, 2, 1]."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
