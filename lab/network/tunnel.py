"""A forward proxy of the kind that HTTPS_PROXY names. It leads to one port on loopback only."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator

from lab.network import front
from lab.support import process


@contextlib.asynccontextmanager
async def serve(port: int, login: str) -> AsyncIterator[str]:
    """Yields its address. It answers 407 without the `user:password`, and 403 for another port."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            if base64.b64encode(login.encode()) not in head:
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            elif not head.startswith(f"CONNECT {process.LOOPBACK}:{port} ".encode()):
                writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            else:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await front.splice(reader, writer, port)

    own_port = process.free_port()
    with contextlib.closing(await asyncio.start_server(relay, process.LOOPBACK, own_port)):
        yield f"{process.LOOPBACK}:{own_port}"
