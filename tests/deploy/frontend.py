"""Puts mutual TLS in front of the lab's Temporal, which has none."""

import asyncio
import contextlib
import ssl

from lab import process, temporal


@contextlib.contextmanager
def mutual_tls(server, authority, directory):
    """Yields the address. It accepts only the clients that `authority` has signed."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate_path)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(authority.issue("temporal").write(directory / "frontend.pem"))
    tls.set_alpn_protocols(["h2"])

    async def relay(reader, writer):
        upstream = await asyncio.open_connection(process.LOOPBACK, server.port)
        await asyncio.gather(_copy(reader, upstream[1]), _copy(upstream[0], writer))

    async def close():
        listener.close()

    port = process.free_port()
    listener = temporal.call(asyncio.start_server(relay, process.LOOPBACK, port, ssl=tls))
    try:
        yield f"{process.LOOPBACK}:{port}"
    finally:
        temporal.call(close())


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
