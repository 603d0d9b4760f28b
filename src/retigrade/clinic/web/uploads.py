"""Take files out of a multipart request as they arrive, in memory only, and queue work on them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor

from fastapi import HTTPException, Request
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from retigrade.clinic.limits import MAX_REQUESTS, SECONDS_OF_SILENCE, QueueFullError, check_file_size, check_waiting
from retigrade.parallel import usable_cores

MAX_FILES = 10_000


class UploadQueue:
    """Shared by all requests. Only the event loop's thread touches its counts."""

    def __init__(self) -> None:
        self._cores = usable_cores()
        self._workers = ThreadPoolExecutor(self._cores)
        self.requests = 0
        self._bytes = 0

    async def process[Output](self, request: Request, work: Callable[[str, bytes], Output]) -> list[Output]:
        """Call `work` on the name and contents of each part called `files`, and keep their order."""
        if self.requests >= MAX_REQUESTS:
            raise QueueFullError(f"the queue is full, with {MAX_REQUESTS} uploads waiting; try again shortly")
        parts = _Parts(request)
        jobs: list[asyncio.Future[Output]] = []
        sizes: list[int] = []
        finished = held = 0
        self.requests += 1
        try:
            async for chunk in _chunks(request):
                held += len(chunk)
                self._bytes += len(chunk)
                check_waiting(self._bytes)
                for name, contents in parts.feed(chunk):
                    jobs.append(asyncio.wrap_future(self._workers.submit(work, name, contents)))
                    sizes.append(len(contents))
                # Reading waits for grading, so a long upload is never in memory as a whole.
                while len(jobs) - finished > 2 * self._cores or (finished < len(jobs) and jobs[finished].done()):
                    await jobs[finished]
                    held -= sizes[finished]
                    self._bytes -= sizes[finished]
                    finished += 1
            if not parts.is_complete or not jobs:
                raise HTTPException(400, "expected a whole multipart body with at least one part named 'files'")
            return [await job for job in jobs]
        finally:
            self.requests -= 1
            self._bytes -= held
            for job in jobs:
                job.cancel()


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), SECONDS_OF_SILENCE):
            yield chunk
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, "the upload stopped before its end") from None


class _Parts:
    """Starlette's own form parser would spool photos to disk, and sets no limit on a file's size."""

    def __init__(self, request: Request) -> None:
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind != b"multipart/form-data" or b"boundary" not in options:
            raise HTTPException(415, "expected multipart/form-data, with the photos in parts named 'files'")
        self.is_complete = False
        self._count = 0
        self._name = ""
        self._whole: list[tuple[str, bytes]] = []
        self._header, self._value, self._contents = bytearray(), bytearray(), bytearray()
        self._disposition: dict[bytes, bytes] = {}
        self._parser = MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_contents,
                "on_part_data": self._add_contents,
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "is_complete", True),
            },
        )

    def feed(self, chunk: bytes) -> list[tuple[str, bytes]]:
        """Return the files that this chunk completes."""
        self._parser.write(chunk)
        whole, self._whole = self._whole, []
        return whole

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = parse_options_header(bytes(self._value))[1]
        self._header.clear()
        self._value.clear()

    def _begin_contents(self) -> None:
        self._count += 1
        if self._count > MAX_FILES:
            raise HTTPException(413, f"a request may hold at most {MAX_FILES:,} files")
        if (field := self._disposition.get(b"name", b"")) != b"files":
            raise HTTPException(400, f"expected only parts named 'files', found {field.decode(errors='replace')!r}")
        self._name = self._disposition.get(b"filename", b"").decode(errors="replace") or f"photo {self._count}"

    def _add_contents(self, data: bytes, start: int, end: int) -> None:
        self._contents += data[start:end]
        check_file_size(self._name, len(self._contents))

    def _end_part(self) -> None:
        self._whole.append((self._name, bytes(self._contents)))
        self._contents, self._disposition = bytearray(), {}
