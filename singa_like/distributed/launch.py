"""Joins the job that a launcher started, and shares the host's cores among its ranks."""

import os
import sys

from singa_like.backends.cpu.threads import default_thread_count
from singa_like.device.device import Device, cpu
from singa_like.distributed.communicator import Communicator, RankError

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


def connect() -> Communicator:
    """With no launcher, MPI is neither needed nor started."""
    variable = next((name for name in (*_SIZES, *_RANKS) if name in os.environ), None)
    promised = int(os.environ[variable]) if variable in _SIZES else None
    if (variable is None and "mpi4py.MPI" not in sys.modules) or promised == 1:
        return Communicator()
    try:
        from threadpoolctl import threadpool_limits  # noqa: PLC0415

        from singa_like.distributed.mpi import join_world  # noqa: PLC0415
    except ImportError as error:
        raise ImportError(f'{error}. Several ranks need pip install "singa_like[mpi]"') from error
    mpi, neighbours = join_world()
    if promised not in (None, mpi.size):
        raise RankError(
            f"the launcher says that there are {promised} ranks ({variable}), but MPI says "
            f"{mpi.size}. Use the mpirun that belongs to the MPI library which mpi4py loads"
        )
    if mpi.size == 1:
        return Communicator()
    Device.rank = mpi.rank
    if not cpu.has_chosen_threads:
        cpu.threads = default_thread_count(neighbours=neighbours)
    threadpool_limits(cpu.threads, "blas")
    return mpi
