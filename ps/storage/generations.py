"""Fencing: how a master takes the state folder from one that may still be running.

A lock cannot do that on network storage. It may be local to each node, stay with a dead node for
ever, or lapse while its holder writes on. So this relies on no lock and no clock, only on the file
server's creating, renaming and removing a name atomically. Each start is a generation:

    generations/7 -> 7.INSTANCE    the claim. Only one master can create it, and it is never removed
    generations/7.INSTANCE/        the jobs and uploads, which that master reaches through its claim

The master of generation 8 renames that folder, so that claim 7 leads nowhere. An NFS client could
still use the folders and files that it has looked up or opened. So the new master also moves every
file into folders of its own, removes the old ones, and copies the files that are written in place.
Only then does it read anything. After a crash at any point, the next master finishes the move.
"""

import errno
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from croupier.base.tensorfile import replacing, sync
from croupier.errors import CroupierError

_FENCED = "-fenced"


class ReplacedError(CroupierError):
    def __init__(self) -> None:
        super().__init__("another master has taken over the state folder")


class Generations:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "generations"

    def _numbers(self) -> list[int]:
        return sorted(int(each.name) for each in self.path.iterdir() if each.name.isdecimal())

    def latest(self) -> Path:
        """The newest claim. Before the first, one that leads nowhere."""
        return self.path / str(max(self._numbers(), default=0))

    def has_replaced(self, instance: str) -> bool:
        """Whether this instance has had the folder, and another has claimed it since."""
        claims = (self.path / str(number) for number in self._numbers())
        holders = [claim.readlink().name.partition(".")[2] for claim in claims]
        return instance in holders and holders[-1] != instance

    def claim(self, instance: str) -> Path:
        while True:
            claim = self.path / str(int(self.latest().name) + 1)
            with suppress(FileExistsError):
                claim.symlink_to(f"{claim.name}.{instance}")
                return claim

    def take_over(self, claim: Path) -> None:
        """Afterwards the claim leads to all that earlier masters stored, until a later one starts."""
        try:
            (self.path / claim.readlink()).mkdir()
            sync(self.path)
            # A master that claims after this check will find the new folder, and so fence it.
            self.check(claim)
            while earlier := [_fence(each) for each in self._folders_before(claim)]:
                for folder in earlier:
                    _move_all(folder, claim)
            _leave_open_files_behind(claim)
            sync(self.path)
        finally:
            self.check(claim)  # being replaced explains any error above

    def check(self, claim: Path) -> None:
        if self.latest() != claim:
            raise ReplacedError

    def _folders_before(self, claim: Path) -> list[Path]:
        """Oldest first. There are several after a move that was cut short."""
        found = (re.fullmatch(r"(\d+)[.-].+", each.name) for each in self.path.iterdir())
        numbered = sorted((int(each[1]), each[0]) for each in found if each)
        return [self.path / name for number, name in numbered if number < int(claim.name)]


def _fence(folder: Path) -> Path:
    fenced = folder.with_name(re.split("[.-]", folder.name)[0] + _FENCED)
    with suppress(FileNotFoundError):  # another master that is starting did it first
        folder.rename(fenced)
    return fenced


def _move_all(source: Path, target: Path) -> None:
    """Until `source` is removed, since the old master may be adding to it."""
    while True:
        try:
            times = source.stat()
            for entry in sorted(source.iterdir(), key=_moving_order):
                if entry.is_dir() and not entry.is_symlink():
                    (target / entry.name).mkdir(exist_ok=True)
                    _move_all(entry, target / entry.name)
                else:
                    entry.replace(target / entry.name)
            source.rmdir()
            os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))  # an upload's last use
            return
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE, errno.ENOTEMPTY):
                raise
            target.stat()  # raises if this master has been fenced in its turn
            if not source.exists():
                return


def _moving_order(entry: Path) -> tuple[bool, bool, str]:
    """The old master must not record as failed, or discard as damaged, what is only half moved.

    So the list of jobs goes first, and then `transit`, which whatever is discarded passes through.
    """
    return entry.is_dir(), entry.name != "transit", entry.name


def _leave_open_files_behind(claim: Path) -> None:
    """A write through an old descriptor, however late it arrives, then changes nothing here."""
    # The first are those of `replacing`, and the second those of safetensors.
    for half_written in [*claim.glob("**/.*.partial"), *claim.glob("**/.tmp??????")]:
        half_written.unlink()
    # Only the files at the top are written in place. SQLite's journal sorts after its database, so
    # the journal's copy can undo all that the database's copy holds of an unfinished transaction.
    for path in sorted(filter(Path.is_file, claim.iterdir())):
        with replacing(path) as partial:
            shutil.copyfile(path, partial)
