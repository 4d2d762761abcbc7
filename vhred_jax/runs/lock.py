"""Keeping two trainers out of one run folder.

The system's lock is used where there is one, since it goes when its holder dies. Lustre, NFS and mounted buckets may
have none. There a trainer writes a note of its host and process, and touches it as long as it lives.
"""

import contextlib
import fcntl
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from vhred_jax.errors import UserError

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 10.0
_SILENCE_SECONDS = 90.0  # after which a trainer on another host counts as dead
_ATTEMPTS, _PAUSE_SECONDS = 5, 0.1


class _Owner(NamedTuple):
    host: str
    pid: int
    started: float  # tells the process from a later one with its number


class TrainingLock:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._note = folder, folder / "vhred.lock", folder / "vhred.owner"

    def is_held(self) -> bool:
        """Changes nothing on disk."""
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:  # no such file, or no locks here
            pass
        return self._owner_lives()

    @contextlib.contextmanager
    def held(self, mode: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            descriptor = os.open(self._lock, os.O_WRONLY | os.O_CREAT, mode)
            stack.callback(os.close, descriptor)
            has_lock = self._take_system_lock(descriptor)
            self._outlive_owner()  # another host may lack the lock that this one has
            if not has_lock:
                stack.enter_context(self._noted(mode))
            yield

    def _take_system_lock(self, descriptor: int) -> bool:
        for _ in range(_ATTEMPTS):  # `is_held` takes the lock for a moment
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_PAUSE_SECONDS)
            except OSError:
                return False
            else:
                return True
        raise self._taken()

    def _outlive_owner(self) -> None:
        """A job that is restarted at once on another host waits until its earlier self counts as dead."""
        heard = self._last_heard()
        if self._owner_lives():
            if (owner := self._owner()) and owner.host == socket.gethostname():
                raise self._taken()
            log.info("Waiting up to %d seconds to see if another host still trains here.", _SILENCE_SECONDS)
        while self._owner_lives():
            if self._last_heard() not in (heard, None):
                raise self._taken()
            time.sleep(_PAUSE_SECONDS)
        if heard is not None and self._last_heard() == heard:
            self._note.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _noted(self, mode: int) -> Iterator[None]:
        me = _Owner(socket.gethostname(), os.getpid(), psutil.Process().create_time())
        try:
            with os.fdopen(os.open(self._note, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
                json.dump(me._asdict(), file)
        except FileExistsError:
            raise self._taken() from None
        time.sleep(_PAUSE_SECONDS)  # a rival that found the same dead owner may just have replaced the note
        if self._owner() != me:
            raise self._taken()
        done = threading.Event()

        def beat() -> None:
            while not done.wait(_HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):
                    os.utime(self._note)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            if self._owner() == me:
                self._note.unlink()

    def _owner(self) -> _Owner | None:
        try:
            return _Owner(**json.loads(self._note.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def _last_heard(self) -> float | None:
        try:
            with self._note.open("rb") as file:  # opening makes NFS ask the server
                return os.fstat(file.fileno()).st_mtime
        except OSError:
            return None

    def _owner_lives(self) -> bool:
        if (owner := self._owner()) and owner.host == socket.gethostname():
            try:
                process = psutil.Process(owner.pid)
                return abs(process.create_time() - owner.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False
        heard = self._last_heard()
        return heard is not None and time.time() - heard < _SILENCE_SECONDS

    def _taken(self) -> UserError:
        return UserError(f"Another process is training in {self._folder}. Stop it, or choose another --workdir.")
