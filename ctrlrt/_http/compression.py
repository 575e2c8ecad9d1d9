"""Inflating a reply that the server has compressed."""

import asyncio
import gzip
import io
import zlib

from ctrlrt._http.connection import MAX_BODY_BYTES, TooLarge

# A few milliseconds of work. A thread would not do, since reconcilers may have filled the pool.
_STEP_BYTES = 1 << 20


async def inflate(compressed: bytes) -> bytes:
    """Lets other tasks run between steps. Raises `TooLarge`, or `BadGzipFile` for data that is damaged or cut."""
    body = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(compressed)) as source:
            while body.write(source.read(_STEP_BYTES)):
                if body.tell() > MAX_BODY_BYTES:
                    raise TooLarge
                await asyncio.sleep(0)
    except (EOFError, zlib.error):
        raise gzip.BadGzipFile from None
    return body.getvalue()
