"""Long texts in pieces."""

from collections.abc import Iterator


def cut(text: str, size: int) -> Iterator[str]:
    """Pieces of about `size` bytes that add up to the text, ending at line ends where they can."""
    data, start = text.encode(), 0
    while len(data) - start > size * 5 // 4:
        stop = data.rfind(b"\n", start + size // 2, start + size) + 1 or start + size
        while data[stop] & 0xC0 == 0x80:
            stop += 1
        yield data[start:stop].decode()
        start = stop
    yield data[start:].decode()
