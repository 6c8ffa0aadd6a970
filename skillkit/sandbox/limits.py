"""Limits on a run's memory, process count and disk use, and the monitor that checks them.

The monitor polls, because the alternatives do not fit: cgroups need privileges, `RLIMIT_AS` stops
Node.js from starting, and `RLIMIT_NPROC` counts all of the user's processes and exempts root.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from threading import Event, Thread
from typing import Literal, Self

from skillkit.config import Settings
from skillkit.filesystem import MIB

type LimitName = Literal["max_memory_mb", "max_processes", "max_disk_mb"]

# A run that is this far past a limit is killed without the rest of its grace period.
_KILL_RATIO = 1.25
_MIN_POLL_SECONDS = 0.05
_POLL_INTERVAL_RATIO = 8  # The pause after a measurement, as a multiple of its CPU time.
_THREADS_PER_PROCESS = 32
_MIN_FILE_BYTES = 4_096  # An empty file or directory also uses an inode and a directory entry.
_MAX_LIMIT = 1 << 40  # Larger values would overflow `setrlimit`.


@dataclass(frozen=True)
class ResourceLimits:
    """The limits of one run. Each field is a setting in the table `[scripts]`."""

    max_memory_mb: int = 4_096
    max_processes: int = 512
    max_disk_mb: int = 4_096

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the user's limits or the defaults, lowered by any that the project sets."""
        limits = {}
        for name, default in asdict(cls()).items():
            user_limit = getattr(settings.user.values.scripts, name) or default
            project_limit = getattr(settings.project.values.scripts, name) or user_limit
            limits[name] = min(user_limit, project_limit, _MAX_LIMIT)
        return cls(**limits)


class LimitMonitor:
    """Measures the descendants of `root_pid` and the growth of the directories that they write.

    `initial_disk_bytes` maps each writable path to its size before the run, or to None if the
    first measurement is to determine that.
    """

    def __init__(
        self, root_pid: int, limits: ResourceLimits, initial_disk_bytes: Mapping[str, int | None]
    ) -> None:
        self.exceeded_limit: LimitName | None = None
        self.must_kill = False
        self._root_pid, self._limits = root_pid, limits
        self._initial_disk_bytes = dict(initial_disk_bytes)
        self._descendant_pids: list[int] = []
        self._stop_event = Event()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Measure until the context exits. A slow disk scan does not delay the other checks."""
        for check in (self._check_processes, self.check_disk_use):
            Thread(target=self._repeat_check, args=[check], daemon=True).start()
        try:
            yield
        finally:
            self._stop_event.set()

    def check_disk_use(self) -> None:
        """Compare the growth of the writable paths with `max_disk_mb`."""
        added_bytes = _measure_unlinked_files(self._descendant_pids)
        for path, initial_bytes in self._initial_disk_bytes.items():
            total_bytes = 0
            for _, status in walk_files(path):
                if self._stop_event.is_set():
                    return
                total_bytes += get_disk_bytes(status)
            if initial_bytes is None:
                self._initial_disk_bytes[path] = total_bytes
            else:
                added_bytes += max(total_bytes - initial_bytes, 0)
        # RLIMIT_FSIZE stops a single file at exactly the limit.
        self._record_usage("max_disk_mb", (added_bytes + 1) / MIB)

    def _repeat_check(self, check: Callable[[], None]) -> None:
        pause_seconds = _MIN_POLL_SECONDS
        while not self._stop_event.wait(pause_seconds):
            start_seconds = time.thread_time()
            check()
            cpu_seconds = time.thread_time() - start_seconds
            is_stopping = self.exceeded_limit is not None
            pause_seconds = max(
                0 if is_stopping else cpu_seconds * _POLL_INTERVAL_RATIO, _MIN_POLL_SECONDS
            )

    def _check_processes(self) -> None:
        import psutil

        try:
            processes = psutil.Process(self._root_pid).children(recursive=True)
        except psutil.Error:
            return
        self._descendant_pids = [process.pid for process in processes]
        self._record_usage("max_processes", len(processes))
        resident_bytes = thread_count = 0
        for process in processes:
            with suppress(psutil.Error):
                resident_bytes += process.memory_info().rss
                thread_count += process.num_threads()
        self._record_usage("max_processes", thread_count // _THREADS_PER_PROCESS)
        if psutil.LINUX and resident_bytes > self._limits.max_memory_mb * MIB:
            # Resident size counts shared pages once for each process, and includes mapped files.
            resident_bytes = sum(map(_measure_private_memory, self._descendant_pids))
        self._record_usage("max_memory_mb", resident_bytes / MIB)

    def _record_usage(self, limit_name: LimitName, usage: float) -> None:
        limit = getattr(self._limits, limit_name)
        if usage > limit:
            self.exceeded_limit = self.exceeded_limit or limit_name
            self.must_kill |= usage > limit * _KILL_RATIO


def walk_files(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and `lstat` of `root` and of all below it, skipping what cannot be read."""
    pending_paths = [root]
    while pending_paths:
        path = pending_paths.pop()
        with suppress(OSError):
            status = os.lstat(path)
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending_paths += [f"{path}/{name}" for name in os.listdir(path)]


def get_disk_bytes(status: os.stat_result) -> int:
    """Return the disk space of a file. Its hard links share that space equally."""
    link_count = 1 if stat.S_ISDIR(status.st_mode) else status.st_nlink or 1
    return max(status.st_blocks * 512 // link_count, _MIN_FILE_BYTES)


def _measure_unlinked_files(pids: list[int]) -> int:
    """Return the size of the files that `pids` have open and unlinked; 0 without `/proc`."""
    sizes_by_inode = {}
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    if not (status := entry.stat()).st_nlink:
                        sizes_by_inode[status.st_ino] = status.st_blocks * 512
    return sum(sizes_by_inode.values())


def _measure_private_memory(pid: int) -> int:
    """Return the proportional share of `pid` in the memory that no file backs."""
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        fields = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
        return sum(int(line.split()[1]) * 1024 for line in file if line.startswith(fields))
    return 0
