"""A torus of network namespaces, joined by rate-limited veth pairs.

The namespaces have no names and live only while a process holds them, so even `kill -9` leaves
nothing behind, and the host's own network is never touched.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from fugaku_llm.collectives.torus import Torus
from fugaku_llm.errors import UserError

_NEW_NETWORK = 0x40000000
_OWN_NAMESPACE = "/proc/thread-self/ns/net"
_MTU = 9000


class EmulatedTorus:
    def __init__(self, torus: Torus, bits_per_second: float) -> None:
        if sys.platform != "linux" or not (shutil.which("ip") and shutil.which("tc")):
            raise UserError("--emulate needs Linux, with ip and tc (Debian: iproute2).")
        self._torus, self._rate = torus, round(bits_per_second)
        self._namespaces: list[int] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> "EmulatedTorus":
        with ExitStack() as cleanup:
            for _ in range(self._torus.size):
                with _returning_home():
                    _call("unshare", _NEW_NETWORK)
                    self._namespaces.append(os.open(_OWN_NAMESPACE, os.O_RDONLY))
                    cleanup.callback(os.close, self._namespaces[-1])
            for wire in (self._add_links, self._configure):
                for node, namespace in enumerate(self._namespaces):
                    with _returning_home():
                        _call("setns", namespace, _NEW_NETWORK)
                        wire(node)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def move_to(self, node: int) -> None:
        """Puts the calling process, which has yet to start its threads, on a node."""
        _call("setns", self._namespaces[node], _NEW_NETWORK)
        os.environ["GLOO_SOCKET_IFNAME"] = f"to{self._neighbours(node)[0]}"

    def _next_hop(self, node: int, target: int) -> int:
        """By the routes of the network model."""
        links = self._torus.route(np.array([node]), np.array([target]))[1]
        return int(self._torus.link_origins(links)[1]) if len(links) > 1 else target

    def _neighbours(self, node: int) -> list[int]:
        everyone = np.arange(self._torus.size)
        distances = self._torus.distances(np.full_like(everyone, node), everyone)
        return everyone[distances == 1].tolist()

    def _add_links(self, node: int) -> None:
        # A reply may come back by another path than the request took.
        settings = {"ip_forward": 1, "conf/all/rp_filter": 0, "conf/default/rp_filter": 0}
        for name, value in settings.items():
            Path("/proc/sys/net/ipv4", name).write_text(str(value))
        _batch(
            "ip",
            [
                f"link add to{other} mtu {_MTU} type veth peer name to{node} mtu {_MTU} "
                f"netns /proc/{os.getpid()}/fd/{self._namespaces[other]}"
                for other in self._neighbours(node)
                if other < node
            ],
        )

    def _configure(self, node: int) -> None:
        commands, limits = ["link set lo up"], []
        for other in self._neighbours(node):
            commands += [f"addr add {_address(node)}/32 dev to{other}", f"link set to{other} up"]
            limits.append(
                f"qdisc add dev to{other} root tbf rate {self._rate}bit burst {2 * _MTU} limit 16mb"
            )
        for target in set(range(self._torus.size)) - {node}:
            hop = self._next_hop(node, target)
            # Reno is in every kernel, and unlike BBR it does not pace below the link's rate.
            commands.append(
                f"route add {_address(target)} via {_address(hop)} dev to{hop} onlink congctl reno"
            )
        _batch("ip", commands)
        _batch("tc", limits)


def _address(node: int) -> str:
    return f"192.0.2.{node + 1}"  # Reserved for documentation, so no real host has it.


@contextmanager
def _returning_home() -> Iterator[None]:
    with Path(_OWN_NAMESPACE).open("rb") as home:
        _call("setns", home.fileno(), _NEW_NETWORK)  # Fails early if there is no way back.
        try:
            yield
        finally:
            _call("setns", home.fileno(), _NEW_NETWORK)


def _call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise UserError(
            f"--emulate cannot make network namespaces ({os.strerror(ctypes.get_errno())}). "
            "Run it as root; a container also needs CAP_SYS_ADMIN and CAP_NET_ADMIN."
        )


def _batch(tool: str, commands: list[str]) -> None:
    script = "".join(f"{command}\n" for command in commands)
    done = subprocess.run([tool, "-batch", "-"], input=script, text=True, capture_output=True)
    if done.returncode:
        raise UserError(
            f"--emulate needs a kernel with veth and tbf, but {tool} says: {done.stderr.strip()}"
        )
