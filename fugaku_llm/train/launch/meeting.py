"""How ranks that MPI did not start find each other, and which network they then use."""

import ipaddress
import os
import socket
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil
import torch.distributed as dist

from fugaku_llm.errors import UserError
from fugaku_llm.store import read_json, write_json
from fugaku_llm.store.locks import FileLock

_GLOO_VARIABLE = "GLOO_SOCKET_IFNAME"
_LOOPBACK = "127.0.0.1"
_SECONDS_TO_CONNECT = 5
_REMEDY = f"Name the hosts' common interface in site.interface, or in {_GLOO_VARIABLE}."


def _this_host() -> str:
    """Containers may share a name, and not a network."""
    network = Path("/proc/self/ns/net")
    return f"{socket.gethostname()} {network.stat().st_ino if network.exists() else ''}"


def _interfaces() -> dict[str, str]:
    """By address: the fastest first, and among equals that of the host's name."""
    named, stats = None, psutil.net_if_stats()
    with suppress(OSError):
        named = socket.gethostbyname(socket.gethostname())
    found = [
        (-stats[name].speed, each.address != named, each.family, each.address, name)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if name in stats and stats[name].isup and each.family in (socket.AF_INET, socket.AF_INET6)
        if not each.address.startswith("fe80")
    ]
    return {address: name for *_, address, name in sorted(found)}


def _offered(wanted: str | None) -> list[str]:
    """This host's addresses that others might reach."""
    interfaces, names = _interfaces(), (wanted or "").split(",")
    if wanted and set(names).isdisjoint(interfaces.values()):
        raise UserError(
            f"{socket.gethostname()} has no network interface {wanted} that is up. It has "
            f"{', '.join(dict.fromkeys(interfaces.values()))}. {_REMEDY}"
        )
    own = (address for address, name in interfaces.items() if not wanted or name in names)
    return [address for address in own if not ipaddress.ip_address(address).is_loopback]


def _await_notice(path: Path, timeout: timedelta) -> dict:
    give_up, pause = time.monotonic() + timeout.total_seconds(), 0.01
    # NFS and LLIO remember that a file was missing, until its folder is listed.
    while path not in path.parent.iterdir():
        if time.monotonic() > give_up:
            raise dist.DistStoreError("Rank 0 has not given its address.")
        time.sleep(pause := min(1.5 * pause, 1.0))
    return read_json(path)


def _route(notice: dict) -> tuple[str, str]:
    """The first of rank 0's addresses that answers, and our own on the way to it."""
    own = _interfaces()
    # Every host has the same address on a bridge such as Docker's.
    for address in (each for each in notice["addresses"] if each not in own):
        with (
            suppress(OSError),
            socket.create_connection((address, notice["port"]), _SECONDS_TO_CONNECT) as line,
        ):
            return address, line.getsockname()[0]
    tried = ", ".join(notice["addresses"]) or "only the loopback address"
    raise UserError(
        f"The ranks span hosts, and {socket.gethostname()} cannot reach rank 0 on "
        f"{notice['host'].rpartition(' ')[0]}, which offers {tried}. {_REMEDY}"
    )


def _over_tcp(
    path: Path, rank: int, ranks: int, interface: str | None, timeout: timedelta
) -> tuple[dist.Store, str]:
    wanted = interface or os.environ.get(_GLOO_VARIABLE)
    addresses, remote, own = _offered(wanted), "", _LOOPBACK
    if rank == 0:
        store = dist.TCPStore(_LOOPBACK, 0, ranks, True, timeout, wait_for_workers=False)
        write_json(path, {"host": _this_host(), "port": store.port, "addresses": addresses})
        routes = (store.get(f"route/{other}").decode() for other in range(1, ranks))
        store.set("address", next(filter(None, routes), _LOOPBACK))
    else:
        if (notice := _await_notice(path, timeout))["host"] != _this_host():
            remote, own = _route(notice)
        store = dist.TCPStore(remote or _LOOPBACK, notice["port"], ranks, False, timeout)
        store.set(f"route/{rank}", remote)
    address = store.get("address").decode()
    # Left alone, Gloo binds to whatever the host's name leads to, which is often the loopback.
    os.environ[_GLOO_VARIABLE] = name = wanted or _interfaces()[own if remote else address]
    return store, f"ranks met at {address} on {name}"


def meet(
    path: Path, rank: int, ranks: int, interface: str | None, timeout: timedelta, *, local: bool
) -> tuple[dist.Store, str]:
    """A store that all ranks share, and words for the log. `path` is a file for the purpose."""
    if local or ranks == 1:
        # The host's name may not resolve, as on a laptop or in a container.
        names = (name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        os.environ[_GLOO_VARIABLE], interface = next(names, "lo"), None
    if ranks == 1:
        return dist.HashStore(), ""
    if local:
        with FileLock(path.with_suffix(".lock")) as lock:
            has_locks = lock.flock(shared=True)
        if has_locks:
            store = dist.FileStore(str(path), ranks)
            store.set_timeout(timeout)
            return store, ""
    return _over_tcp(path, rank, ranks, interface, timeout)
