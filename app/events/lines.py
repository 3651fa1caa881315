"""Splits a stream of bytes into lines, in bounded memory."""

import codecs
from collections.abc import AsyncIterator

Line = tuple[int, bytes | None]  # its number; None for one that is too long


async def numbered_lines(chunks: AsyncIterator[bytes], longest: int) -> AsyncIterator[list[Line]]:
    """For each chunk, the lines that it completes, less the blank ones."""
    count, rest, overlong = 0, b"", False

    def numbered(pieces: list[bytes]) -> list[Line]:
        if pieces and not count:
            pieces[0] = pieces[0].removeprefix(codecs.BOM_UTF8)
        lines = [
            (count + 1 + at, None if len(piece) > longest or (overlong and not at) else piece)
            for at, piece in enumerate(pieces)
        ]
        return [(number, line) for number, line in lines if line is None or line.strip()]

    async for chunk in chunks:
        *pieces, rest = (rest + chunk).split(b"\n")
        if pieces:
            yield numbered(pieces)
            count, overlong = count + len(pieces), False
        if len(rest) > longest:
            rest, overlong = b"", True
    yield numbered([rest])
