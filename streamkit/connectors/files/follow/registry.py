"""Which files are followed, and where each of them has gone since the last look.

A file is known by its inode while its fingerprint holds. After that, reading goes on in a copy if there is one.
"""

import logging
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from streamkit.api.transactions import Positions
from streamkit.connectors.files.follow.content import Content, CutOffError, Identity, identity_of, version_of
from streamkit.connectors.files.follow.fingerprint import HASHED_BYTES, Fingerprint, digest
from streamkit.connectors.files.follow.relatives import Relatives, is_rotated_name
from streamkit.connectors.files.follow.tail import Position, Tail, TailContext

log = logging.getLogger(__name__)

SETTLE_SECONDS = 5
"""A file that has not changed for so long is taken to be complete, where that matters."""
ROTATED_SECONDS = 3600
"""How long a file that has left the source is watched after its last change, for a writer that still has it open."""
UNENDED_SECONDS = 3600
"""A drain takes a last line without its line end once the file has not been written to for so long."""
_COPY_SECONDS = 300
"""The longest that a new file waits because it looks like a copy."""


class _Found(NamedTuple):
    """A file as a listing saw it."""

    path: Path
    status: os.stat_result

    @property
    def age(self) -> float:
        """The seconds since its last change, which may be that it was renamed or deleted."""
        return time.time() - self.status.st_ctime


Listing = dict[Identity, _Found]


class FileRegistry:
    """Keeps a `Tail` for each followed file. `entries` are the source's paths and globs, and `listing` expands them."""

    def __init__(
        self,
        entries: list[Path],
        listing: Callable[[], list[Path]],
        context: TailContext,
        positions: Positions | None,
        *,
        drain: bool,
    ) -> None:
        self._entries, self._listing, self._context, self._drain = entries, listing, context, drain
        self.tails = [Tail.restored(context, stored) for stored in positions["files"]] if positions else []
        self._next: int = positions["next"] if positions else 0
        self.unsure = False
        """Whether the last look missed a file for the first time."""
        self._looks = 0
        self._missed: set[Tail] = set()
        self._ended: set[Tail] = set()
        self._examined: dict[Tail, object] = {}
        """The version at which each unread file was last compared with the others."""
        self._waiting: dict[Tail, float] = {}
        self._folders: dict[Path, Listing] = {}

    @property
    def postponed(self) -> bool:
        """Whether a drain has yet to begin, since a file may be a copy. Holding back only that would make it late."""
        return self._drain and bool(self._waiting)

    def positions(self) -> Positions:
        return {"next": self._next, "files": [tail.stored() for tail in self.tails]}

    def look(self) -> None:
        """Brings each tail's path and version up to date, and adds a tail for each new file."""
        self._folders.clear()
        self.unsure = False
        listed = _statuses(self._listing())
        self._forget_ended(listed)
        free = dict(listed)
        lost = []
        for tail in reversed(self.tails):  # Of two tails with one inode, the newer has it.
            if tail in self._ended:
                continue
            if (found := free.get(tail.identity)) and self._attach(tail, found, listed=True):
                del free[tail.identity]
            else:
                lost.append(tail)
        if not (self._drain and self._looks):
            for identity, found in free.items():
                self._attach(self._add(found.path, identity, Position()), found, listed=True)
        for tail in lost:
            self._seek(tail, listed)
        if not (self._drain and self._looks):
            self._examine_new_files(listed)
        if not self.postponed:
            self._looks += 1

    def _add(self, path: Path, identity: Identity, position: Position) -> Tail:
        self.tails.append(Tail(self._context, self._next, path, identity, position))
        self._next += 1
        return self.tails[-1]

    def _forget_ended(self, listed: Listing) -> None:
        """Removes the ended tails, except those whose file may be in the middle of being saved again."""
        young = {tail.path for tail in self.tails if tail.unread and tail.identity in listed} if self._ended else set()
        young &= {found.path for found in listed.values() if found.age < 2 * SETTLE_SECONDS}
        for tail in [tail for tail in self._ended if not tail.waiting and tail.path not in young]:
            self._remove(tail)

    def _remove(self, tail: Tail) -> None:
        tail.close()
        tail.rewind()
        self._examined.pop(tail, None)
        self.tails.remove(tail)
        self._ended.discard(tail)
        self._missed.discard(tail)
        self._waiting.pop(tail, None)

    def _attach(self, tail: Tail, found: _Found, *, listed: bool) -> bool:
        """Updates a tail from the file that has its inode. Returns false if that is no longer the one that was read."""
        tail.rename(found.path)
        version = version_of(found.status)
        if version != tail.version and tail.cursor.fingerprint.length:
            content = tail.open()
            if not (content and tail.cursor.fingerprint.holds(content)):
                return False
        self._missed.discard(tail)
        tail.version = version
        tail.settled = found.age > SETTLE_SECONDS
        tail.final = self._drain or (not listed and tail.settled)
        tail.complete = time.time() - found.status.st_mtime > UNENDED_SECONDS if listed else tail.settled
        if self._drain and (tail.limit is None or not self._looks):
            tail.limit = found.status.st_size
        return True

    def _seek(self, tail: Tail, listed: Listing) -> None:
        """Finds out whether a file that is no longer listed as it was is rotated, truncated, replaced or deleted."""
        held = tail.content and _Found(tail.path, tail.content.status())
        found = held if held and held.status.st_nlink else self._beside(tail).get(tail.identity)
        if found and tail.identity not in listed and self._attach(tail, found, listed=False):
            self._end_if_spent(tail, found.age > ROTATED_SECONDS)
        elif self._go_on_in_copy(tail, listed, rewritten=bool(found) or tail.identity in listed):
            log.info("%s goes on where its original was left", tail.path)
        elif held and not held.status.st_nlink and self._attach(tail, held, listed=False):
            self._end_if_spent(tail, held.age > SETTLE_SECONDS)
        else:
            self._give_up(tail, listed)

    def _end_if_spent(self, tail: Tail, spent: bool) -> None:
        if spent and tail.final and not tail.behind:
            self._ended.add(tail)

    def _give_up(self, tail: Tail, listed: Listing) -> None:
        tail.version = None
        if tail.identity in listed and tail.open():
            log.info("%s was truncated or rewritten, and is read from its start", tail.path)
            self._skip_short_copies(tail, listed)
        elif tail not in self._missed or self._may_come_back(tail):
            self.unsure |= tail not in self._missed
            self._missed.add(tail)  # A look can miss a file that is being renamed, and a volume can come back.
            return
        elif not tail.cursor.whole:
            log.warning("%s is gone; it was read up to line %d", tail.path, tail.cursor.line - 1)
        tail.close()
        self._ended.add(tail)
        for copy in self.tails:
            if copy.original == tail.number and copy.unread and copy.position.skip > tail.cursor.next_line:
                copy.begin_at(Position(skip=tail.cursor.next_line))  # It has lines that its original never gave.

    def _may_come_back(self, tail: Tail) -> bool:
        """Whether a folder that the source names is absent, or the file's volume is not mounted."""
        absent = tail.path
        while not absent.parent.is_dir():
            absent = absent.parent
        if absent != tail.path and any(entry.is_relative_to(absent) for entry in self._entries):
            return True
        return absent.parent.stat().st_dev != tail.identity[0] and not any(absent.parent.iterdir())

    def _go_on_in_copy(self, tail: Tail, listed: Listing, *, rewritten: bool) -> bool:
        """Moves a tail to a copy of its file, and returns whether there is one.

        Files may be alike by chance, so a copy counts only after a truncation, by its name, or as an archive.
        """
        if not tail.fingerprint.length:
            return False
        owners = {other.identity: other for other in self.tails if other not in self._ended}
        for identity, found in (self._beside(tail, namesakes=True) | listed).items():
            owner = owners.get(identity)
            if identity == tail.identity or (owner and owner.position.fingerprint.length):
                continue
            if not (content := Content.at(found.path, identity)):
                continue
            with closing(content):
                same_place = found.path == tail.path or identity[1] == tail.identity[1]  # Devices get new numbers.
                likely = rewritten or same_place or content.codec or is_rotated_name(found.path, tail.path)
                if not (likely and tail.fingerprint.holds(content)):
                    continue
            if owner:
                self._remove(owner)
            tail.move_to(found.path, identity)
            tail.version = tail.limit = None
            return self._attach(tail, found, listed=identity in listed)
        return False

    def _skip_short_copies(self, tail: Tail, listed: Listing) -> None:
        """Marks as read each copy of a truncated file that ends before the place up to which that file was read."""
        for other in self._unread(listed):
            size = listed[other.identity].status.st_size
            if (
                other.identity == tail.identity
                or size >= tail.position.fingerprint.length
                or not (content := other.open())
            ):
                continue
            if not content.codec and tail.position.fingerprint.begins(content):
                start = max(0, size - HASHED_BYTES)
                fingerprint = Fingerprint(
                    size, tail.position.fingerprint.head, digest(content.read(start, size - start))
                )
                other.cursor = other.position = tail.position._replace(
                    offset=size, skip=0, fingerprint=fingerprint, whole=other.version
                )

    def _examine_new_files(self, listed: Listing) -> None:
        """Finds where each unread file's new lines begin. A file waits while it may be a copy in the making."""
        now, waiting = time.monotonic(), {}
        unread = [tail for tail in self._unread(listed) if self._examined.get(tail) != tail.version]
        # Of two new files with the same lines, the longer or else the older counts as the original.
        unread.sort(key=lambda t: (-(s := listed[t.identity].status).st_size, s.st_mtime_ns, len(t.path.name)))
        relatives = Relatives(self.tails, unread, self._ended) if unread and len(self.tails) > 1 else None
        for tail in unread:
            found, since = listed[tail.identity], self._waiting.get(tail, now)
            if found.age < SETTLE_SECONDS and now - since < _COPY_SECONDS and self._must_wait(tail, relatives):
                tail.version, waiting[tail] = None, since
            elif relatives:
                with suppress(CutOffError):
                    relatives.skip_what_is_known(tail)
                    self._examined[tail] = tail.version
            tail.close()  # There may be thousands of files.
        self._waiting = waiting

    def _must_wait(self, tail: Tail, relatives: Relatives | None) -> bool:
        if not (content := tail.open()):
            return False
        if content.codec and self._looks:
            return True
        with suppress(CutOffError):
            return bool(relatives and relatives.may_be_in_the_making(tail, content))
        return False

    def _unread(self, listed: Listing) -> Iterator[Tail]:
        return (t for t in self.tails if t.behind and t.unread and t.identity in listed)

    def _beside(self, tail: Tail, *, namesakes: bool = False) -> Listing:
        """The files in a tail's folder. If nothing of the tail was read, only those with a like name count."""
        folder, stem = tail.path.parent, tail.path.name.partition(".")[0]
        if folder not in self._folders:
            self._folders[folder] = _statuses(folder.iterdir()) if folder.is_dir() else {}
        if not namesakes and tail.position.fingerprint.length:
            return self._folders[folder]
        return {
            identity: found for identity, found in self._folders[folder].items() if found.path.name.startswith(stem)
        }


def _statuses(paths: Iterable[Path]) -> Listing:
    listing: Listing = {}
    for path in paths:
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                listing.setdefault(identity_of(status), _Found(path, status))
    return listing
