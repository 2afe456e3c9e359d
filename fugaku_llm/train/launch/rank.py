"""The life of one rank. `python -m fugaku_llm.train.launch.rank FOLDER START` starts it."""

import importlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist

from fugaku_llm.collectives import backend
from fugaku_llm.collectives import native as executor
from fugaku_llm.collectives.transports.base import PeerError
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.errors import UserError, plain_message
from fugaku_llm.kernels import block_sizes, native
from fugaku_llm.store import claims, write_json
from fugaku_llm.train.launch.command import meeting_of
from fugaku_llm.train.launch.cores import bind_to_cores
from fugaku_llm.train.launch.exchange import (
    SLOW_IMPORTS,
    STOP_SIGNALS,
    Exchange,
    Failure,
    Rank,
    Start,
    grace_seconds,
)
from fugaku_llm.train.launch.meeting import meet
from fugaku_llm.train.rank_sync import from_rank_zero

# torchrun, Open MPI, MPICH, Fujitsu's MPI, Slurm. The last is also set around the others.
_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", None, "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PLE_RANK_ON_NODE",
    "SLURM_LOCALID",
)


def rank_from_environment(parallel: ParallelSettings) -> tuple[int, int]:
    """This process's rank in the job and on its host."""
    for rank, size, local in zip(_RANK, _SIZE, _LOCAL_RANK, strict=True):
        if rank not in os.environ:
            continue
        started = int(os.environ.get(size or "", parallel.ranks))
        if started != parallel.ranks:
            raise UserError(
                f"parallel.launcher started {started} ranks, but {parallel} needs "
                f"{parallel.ranks}. Write {{ranks}} for the count in its command."
            )
        # srun's PMI plugins set a rank, and no local one.
        by_srun = os.environ.get("SLURM_PROCID") == os.environ[rank]
        fallback = os.environ.get("SLURM_LOCALID", 0) if by_srun else 0
        return int(os.environ[rank]), int(os.environ.get(local, fallback))
    raise UserError(f"parallel.launcher set none of {', '.join(_RANK)}, so ranks have no number.")


def _load_libraries(start: Start) -> None:
    """Imports and compilers start child processes, which may crash once MPI has started."""
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    # What cannot be built is reported when it is needed.
    with suppress(UserError):
        executor.load()
        if start.tuned and (supported := native.supported_instruction_sets()):
            for name in (supported[0], *native.supported_instruction_sets(narrow=True)):
                native.load(name)


def _join(start: Start, exchange: Exchange, number: int, local_number: int, local: bool) -> str:
    """Start torch.distributed. Returns a description of its collectives."""
    parallel, device = start.parallel, torch.device(start.device)
    os.environ.update(
        RANK=str(number),
        LOCAL_RANK=str(local_number),
        WORLD_SIZE=str(parallel.ranks),
        DS_ACCELERATOR=device.type,
    )
    timeout = timedelta(minutes=parallel.timeout_minutes)
    # DeepSpeed makes its groups without a timeout, and they do not inherit the default group's.
    vars(dist.distributed_c10d).update(default_pg_timeout=timeout, default_pg_nccl_timeout=timeout)
    store, where = None, ""
    if meeting_of(parallel) == "gloo" or device.type == "cuda":
        place = exchange.rendezvous, number, parallel.ranks, start.interface, timeout
        store, where = meet(*place, local=local)
    else:
        _load_libraries(start)
    if device.type == "cuda":
        if local_number >= torch.cuda.device_count():
            raise UserError(
                f"train.device: rank {number} needs GPU {local_number} of its host, and PyTorch "
                f"{torch.__version__} sees {torch.cuda.device_count()}. Set train.device: cpu, "
                "use fewer ranks, or install PyTorch's CUDA build."
            )
        torch.cuda.set_device(local_number)
        os.environ.update({"NCCL_SOCKET_IFNAME": start.interface} if start.interface else {})
        dist.init_process_group(
            "nccl", store=store, rank=number, world_size=parallel.ranks, timeout=timeout
        )
        description = "NCCL's own collectives (train.device: cuda)"
    else:
        description = backend.start(
            rank=number,
            world_size=parallel.ranks,
            collectives=parallel.collectives,
            transport=parallel.transport,
            store=store,
            timeout_seconds=timeout.total_seconds(),
            shape=parallel.shape,
        )
    cores = bind_to_cores(start.threads, device)
    if transport := backend.transport_in_use():
        transport.use(cores)
    block_sizes.use_instead_of_files(from_rank_zero(block_sizes.stored_sizes))
    return f"{description}; {where}" if where else description


def _lost_contact(error: BaseException) -> bool:
    # Gloo's own collectives raise a bare RuntimeError, with its source file in the message.
    return isinstance(error, PeerError | dist.DistError) or "gloo/transport" in str(error)


def _fail(error: BaseException, exchange: Exchange, number: int, linger: float) -> NoReturn:
    plain, waiting = plain_message(error), _lost_contact(error)
    message = plain or "".join(traceback.format_exception(error, limit=0 if waiting else None))
    try:
        exchange.report(Failure(number, socket.gethostname(), message, bool(plain), waiting))
    except OSError:
        print(f"rank {number}: {message}", file=sys.stderr)
    sys.stderr.flush()
    # A launcher kills every rank when one exits. Give the others time to report first.
    time.sleep(linger if waiting else 0)
    claims.withdraw_all()
    # Unwinding could wait for ever on a collective.
    os._exit(1)


def _run(exchange: Exchange, start: Start, local_number: int | None) -> None:
    stop = threading.Event()
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: stop.set())
    # Only the supervisor knows whether the run is under nohup.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    number, linger = local_number or 0, 0.0
    try:
        local = local_number is not None
        if local_number is None:
            number, local_number = rank_from_environment(start.parallel)
            linger = grace_seconds(start.parallel)
        collectives = _join(start, exchange, number, local_number, local)
        work = pickle.loads(from_rank_zero(exchange.pickled_work))

        def stop_requested() -> bool:
            return stop.is_set() or (number == 0 and exchange.stop_file.exists())

        result = work(Rank(number, collectives, stop_requested))
        dist.barrier()
        if number == 0:
            write_json(exchange.result_file, {"result": result})
        backend.stop()
    except BaseException as error:
        _fail(error, exchange, number, linger)


def run_local_rank(exchange: Exchange, start: Start, number: int) -> None:
    def exit_with_supervisor() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            os._exit(1)

    threading.Thread(target=exit_with_supervisor, daemon=True).start()
    _run(exchange, start, number)


if __name__ == "__main__":
    _run(Exchange(Path(sys.argv[1])), Start.from_word(sys.argv[2]), None)
