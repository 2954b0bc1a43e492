"""`vldet node`: receive films over DICOM, and forward their reports."""

import argparse
import json
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from .common import (
    add_film_options,
    add_model_options,
    exit_status,
    film_keywords,
    open_analyzer,
    printable,
    tell,
)

MOST_LISTED = 20  # of each queue; --json lists all


def main(argv: list[str]) -> int:
    if not find_spec("pynetdicom"):
        tell("The node needs pynetdicom. In vldet's folder, run: pip install '.[node]'")
        return 1
    options = parse(argv)
    return exit_status(show if options.status else retry if options.retry else serve, options)


def parse(argv: list[str]) -> argparse.Namespace:
    from ..node.network import Caller, Destination, ae_title, port_number

    parser = argparse.ArgumentParser(
        "vldet node",
        description="Receive spine X-rays over DICOM, and forward each one's report and overlay "
        "to a PACS. For research use.",
    )
    add = parser.add_argument
    add("--spool", type=Path, required=True, metavar="DIR", help="a folder for the node's queues")
    add("--port", type=_explained(port_number), help="to listen on")
    add("--forward", type=_explained(Destination.parse), metavar="AET@HOST:PORT", help="the PACS")
    add("--aet", type=_explained(ae_title), default="VLDET", help="the node's AE title (VLDET)")

    add = parser.add_argument_group("other machines").add_argument
    add("--host", type=_explained(_address), default="127.0.0.1", help="the address to listen on")
    add(
        "--allow",
        type=_explained(Caller.parse),
        action="append",
        default=[],
        metavar="AET[@ADDRESS]",
        help="a caller, from an address or network; repeat it for each",
    )
    add("--tls", action="store_true", help="take only TLS connections")
    add("--forward-tls", action="store_true", help="reach the PACS over TLS")
    add("--tls-cert", type=Path, metavar="PEM", help="the node's certificate")
    add("--tls-key", type=Path, metavar="PEM", help="its key, unless that file holds it")
    add("--tls-ca", type=Path, metavar="PEM", help="the authority that must have signed peers'")

    group = parser.add_argument_group("for the operator")
    add = group.add_mutually_exclusive_group().add_argument
    add("--status", action="store_true", help="show what waits, what failed and why")
    add("--retry", action="store_true", help="queue what failed again")
    group.add_argument("--json", action="store_true", help="print the status as JSON")
    add_film_options(parser)
    add_model_options(parser)

    options = parser.parse_args(argv)
    if options.status or options.retry:
        return options
    if not (options.port and options.forward):
        parser.error("--port and --forward are required to run the node")
    if not (ip_address(options.host).is_loopback or options.allow):
        parser.error(f"--host {options.host} is open to other machines; list callers with --allow")
    if (options.tls or options.tls_key) and not options.tls_cert:
        parser.error("--tls and --tls-key need --tls-cert")
    if (options.tls_cert or options.tls_ca) and not (options.tls or options.forward_tls):
        parser.error("say what the TLS files are for, with --tls, --forward-tls or both")
    return options


def serve(options: argparse.Namespace) -> int:
    from ..node.forwarder import Forwarder
    from ..node.network import client_tls, server_tls
    from ..node.outputs import open_measurer
    from ..node.receiver import Receiver
    from ..node.service import run_until_signalled, start_log
    from ..node.spool import Spool
    from ..node.worker import Worker

    files = options.tls_cert, options.tls_key, options.tls_ca
    inward = server_tls(*files) if options.tls else None
    outward = client_tls(*files) if options.forward_tls else None
    measurer = partial(open_measurer, partial(open_analyzer, options), film_keywords(options))
    start_log()
    spool = Spool(options.spool)
    with spool.claimed(), closing(Worker(spool, measurer)) as worker:
        worker.start()  # so a node that answers can measure
        forwarder = Forwarder(spool, options.aet, options.forward, outward)
        receiver = Receiver(spool, options.aet, options.allow)
        with receiver.listening(options.host, options.port, inward):
            run_until_signalled(worker.run, forwarder.run)
    return 0


def show(options: argparse.Namespace) -> int:
    from ..node.spool import Spool

    status = Spool(options.spool).status()
    print(json.dumps(status) if options.json else describe(status))
    return 0


def retry(options: argparse.Namespace) -> int:
    from ..node.spool import Spool

    print(f"Queued again: {Spool(options.spool).retry()}.")
    return 0


def describe(status: dict[str, Any]) -> str:
    lines = [f"The node is {'running' if status['running'] else 'not running'}."]
    titles = {"waiting": "Waiting to be measured", "outgoing": "Waiting for the PACS"}
    for queue, title in {**titles, "failed": "Failed"}.items():
        entries = status[queue]
        lines.append(f"{title}: {len(entries)}")
        if queue == "outgoing" and status["pacs_trouble"]:
            lines.append(f"  {status['pacs_trouble']}")
        for entry in entries[:MOST_LISTED]:
            lines.append(f"  {entry['arrived']}  {entry['part']:7}  {printable(entry['file'])}")
            if entry.get("reason"):
                lines.append(f"    {entry['reason']}")
        if len(entries) > MOST_LISTED:
            lines.append(f"  and {len(entries) - MOST_LISTED} more, which --json lists")
    return "\n".join(lines)


def _address(text: str) -> str:
    return str(ip_address("127.0.0.1" if text == "localhost" else text))


def _explained[T](convert: Callable[[str], T]) -> Callable[[str], T]:
    """argparse drops the message of a ValueError."""

    def parse_text(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error}") from error

    return parse_text
