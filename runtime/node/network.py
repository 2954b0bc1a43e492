"""The node's peers, and how connections to them are set up."""

import socket
import ssl
import sys
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Any

from pynetdicom import AE
from pynetdicom.events import Event

from ..errors import InputError

SILENCE_S = 60  # after which a peer is taken to be gone
PACKET_BYTES = 2**20  # the longest that a sender is asked for; each packet has a fixed cost


def ae_title(text: str) -> str:
    title = text.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title has 1 to 16 ASCII characters, and no backslash")
    return title


def port_number(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise ValueError("a port is a number from 1 to 65535")
    return int(text)


@dataclass(frozen=True)
class Destination:
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Destination":
        title, _, address = text.rpartition("@")
        host, _, port = address.rpartition(":")
        if not (title and host):
            raise ValueError("expected AET@HOST:PORT")
        return cls(ae_title(title), host.strip("[]"), port_number(port))


@dataclass(frozen=True)
class Caller:
    """Who may send: an AE title, from any address or from one network."""

    title: str
    network: IPv4Network | IPv6Network | None = None

    @classmethod
    def parse(cls, text: str) -> "Caller":
        title, at, address = text.rpartition("@")
        return cls(ae_title(title), ip_network(address)) if at else cls(ae_title(text))

    def matches(self, title: str, address: str) -> bool:
        peer = ip_address(address)
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return title == self.title and (self.network is None or peer in self.network)


def application(title: str) -> AE:
    entity = AE(title)
    entity.network_timeout = entity.dimse_timeout = SILENCE_S
    entity.connection_timeout = entity.acse_timeout = 10
    return entity


def tune_socket(event: Event) -> None:
    """pynetdicom would wait for ever within a packet, let small ones be held back 40 ms, and read
    large ones 4 KiB at a time."""
    transport: Any = event.assoc.dul.socket
    connection = transport.socket
    transport.recv = partial(_receive, connection)
    connection.settimeout(SILENCE_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)


def _receive(connection: socket.socket, size: int) -> bytearray:
    """`size` bytes, or fewer if the peer hangs up."""
    if size > 16 * PACKET_BYTES:  # some senders overstep what was agreed, but not by this much
        raise ConnectionError("The packet is too long.")
    if sys.platform == "linux":  # DCMTK holds back the rest of a packet until we acknowledge
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
    packet, filled = bytearray(size), 0
    while filled < size and (count := connection.recv_into(memoryview(packet)[filled:])):
        filled += count
    del packet[filled:]
    return packet


class _LateHandshake(ssl.SSLContext):
    """Shakes hands on the connection's own thread, so one silent peer cannot hold up the rest."""

    def wrap_socket(self, sock: socket.socket, *_: Any, **__: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)


def server_tls(certificate: Path, key: Path | None, authority: Path | None) -> ssl.SSLContext:
    """With an authority, callers must show a certificate that it signed."""
    context = _LateHandshake(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED if authority else ssl.CERT_NONE
    return _load(context, certificate, key, authority)


def client_tls(
    certificate: Path | None, key: Path | None, authority: Path | None
) -> ssl.SSLContext:
    """The PACS's certificate is checked against the authority, or else against the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not authority:
        context.load_default_certs()
    return _load(context, certificate, key, authority)


def _load(
    context: ssl.SSLContext, certificate: Path | None, key: Path | None, authority: Path | None
) -> ssl.SSLContext:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        if certificate:
            context.load_cert_chain(certificate, key)
        if authority:
            context.load_verify_locations(authority)
    except OSError as error:
        raise InputError(f"The TLS files cannot be loaded as PEM: {error.strerror}.") from error
    return context
