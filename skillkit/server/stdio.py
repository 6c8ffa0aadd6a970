"""Serve one client over standard input and output."""

import os
import signal
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

import anyio
import mcp_types as types
from mcp.server import NotificationOptions
from mcp.server.stdio import stdio_server

from skillkit.server.app import SkillServer

_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
_READ_BYTES = 65_536


def serve_stdio(server: SkillServer) -> None:
    """Run `server` until the client closes standard input. A stop signal ends the process."""
    server.add_notification_handler(
        "notifications/initialized", types.NotificationParams, server.notifier.on_initialized
    )
    options = server.create_initialization_options(
        NotificationOptions(prompts_changed=True, resources_changed=True, tools_changed=True)
    )

    async def run_server() -> None:
        pipes: Any = _Pipes() if _Pipes.is_supported() else None
        async with stdio_server(pipes, pipes) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, options)

    def exit_process(number: int, frame: object) -> None:
        server.tools.stop_scripts()
        os._exit(0)  # Unwinding could wait for a thread's read of stdin, which nothing interrupts.

    for number in signal.Signals:
        # A signal that the parent ignores, as `nohup` does, stays ignored.
        if number.name in _STOP_SIGNAL_NAMES and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, exit_process)
    try:
        anyio.run(run_server)
    except* ConnectionError:
        pass  # The client disconnected during a response.
    finally:
        server.tools.stop_scripts()


class _Pipes:
    """Standard input and output as an async text file that the event loop reads and writes itself.

    The SDK's default uses a worker thread for each read, write and flush, which takes longer than
    a typical tool call.
    """

    def __init__(self) -> None:
        self._input_fd, self._output_fd = os.dup(0), os.dup(1)
        os.set_blocking(self._output_fd, False)
        # Nothing else in this process, and no child, may read or write protocol messages.
        with open(os.devnull, "rb") as null_file:
            os.dup2(null_file.fileno(), 0)
        os.dup2(2, 1)

    @staticmethod
    def is_supported() -> bool:
        """Return whether the event loop can wait for both streams, as it cannot on Windows."""
        modes = (os.fstat(fd).st_mode for fd in (0, 1))
        is_pollable = all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
        return is_pollable and sys.platform != "win32" and sys.stderr is not None

    async def __aiter__(self) -> AsyncIterator[str]:
        line = bytearray()
        while True:
            await anyio.wait_readable(self._input_fd)
            if not (data := os.read(self._input_fd, _READ_BYTES)):
                break
            *line_ends, remainder = data.split(b"\n")
            for line_end in line_ends:
                yield (line + line_end).decode(errors="replace")
                line.clear()
            line += remainder
        if line:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        unwritten = memoryview(text.encode())
        while unwritten:
            try:
                unwritten = unwritten[os.write(self._output_fd, unwritten) :]
            except BlockingIOError:
                await anyio.wait_writable(self._output_fd)

    async def flush(self) -> None:
        """Do nothing, because `write` has no buffer."""
