"""Addresses in object storage. No text that one gives out holds its credentials."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeGuard
from urllib.parse import parse_qsl, unquote, urlencode

from croupier.base.stores.buckets import Bucket
from croupier.errors import InputError

_OPTIONS = {
    "s3": ("endpoint_override", "region", "scheme"),
    "gs": ("endpoint_override", "project_id", "retry_limit_seconds", "scheme"),
}
_SCHEME = re.compile(r"(?:(s3|gs)://|([a-z][a-z0-9+.-]+)://)", re.IGNORECASE)
# `Path` turns s3://bucket into s3:/bucket.
_SCHEME_IN_PATH = re.compile(r"^(s3|gs):/(?!/)", re.IGNORECASE)
# After a space or a quote, with too few slashes, or with credentials but no colon before them.
_MISTYPED = re.compile(
    r"[^\w./]*(?:(?:s3|gs)\s*:|[a-z][a-z0-9+.-]+://|(?:s3|gs);?//[^/]*:.*@)", re.IGNORECASE
)
# Any other question mark is a glob's.
_QUERY = re.compile(r"\?(?=[\w-]+=)")
_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Address:
    """An object or a folder of objects, with those members of `Path` that make sense for one."""

    bucket: Bucket
    key: PurePosixPath
    # Known once it has been listed as an object.
    size: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.bucket.scheme}://{self.in_arrow}"

    @property
    def in_arrow(self) -> str:
        return "/".join(self.parts)

    @property
    def with_options(self) -> str:
        """What finds it again, given the credentials."""
        query = urlencode(self.bucket.options, safe=":/")
        return f"{self}?{query}" if query else str(self)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.bucket.name, *self.key.parts

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "Address":
        return Address(self.bucket, self.key.parent)

    @property
    def parents(self) -> list["Address"]:
        return [Address(self.bucket, key) for key in self.key.parents]

    def __truediv__(self, name: str) -> "Address":
        return Address(self.bucket, self.key / name)

    def with_suffix(self, suffix: str) -> "Address":
        return Address(self.bucket, self.key.with_suffix(suffix))

    def resolve(self) -> "Address":
        return self

    def _info(self) -> Any:
        return self.bucket.call(self, lambda files: files.get_file_info(self.in_arrow))

    def exists(self) -> bool:
        return bool(self._info().type.name != "NotFound")

    def is_dir(self) -> bool:
        return bool(self._info().type.name == "Directory")

    def is_file(self) -> bool:
        return self.as_object() is not None

    def as_object(self) -> "Address | None":
        """With its size. None if there is no such object."""
        return replace(self, size=info.size) if (info := self._info()).is_file else None

    def iterdir(self) -> list["Address"]:
        """Objects have a size, and folders have none. A missing folder is empty."""
        if self.bucket.scheme != "gs":
            return self._list(recursive=False)
        # There, Arrow's shallow listing lacks each folder that has no object of its own name.
        depth = len(self.parts)
        tops = (x if x.parent == self else self / x.parts[depth] for x in self.objects())
        return list(dict.fromkeys(tops))

    def objects(self) -> list["Address"]:
        """All that lie below it."""
        return [each for each in self._list(recursive=True) if each.size is not None]

    def _list(self, recursive: bool) -> list["Address"]:
        from pyarrow import fs

        selector = fs.FileSelector(self.in_arrow, allow_not_found=True, recursive=recursive)
        listing = self.bucket.call(self, lambda files: files.get_file_info(selector))
        return [
            Address(
                self.bucket,
                PurePosixPath(each.path.partition("/")[2]),
                each.size if each.is_file else None,
            )
            for each in listing
        ]

    def read_bytes(self) -> bytes:
        def read(files: Any) -> bytes:
            with files.open_input_file(self.in_arrow) as file:
                return bytes(file.read())

        return self.bucket.call(self, read)


Location = Path | Address


def is_name(source: object) -> TypeGuard[str | os.PathLike[str] | Address]:
    """Whether it names files, here or in a store, and is not the data itself."""
    return isinstance(source, str | os.PathLike | Address)


def location(name: str | os.PathLike[str] | Address) -> Location:
    if isinstance(name, Address):
        return name
    return as_address(name) or Path(name)


def as_address(name: object) -> Address | None:
    """None for a local path, and for what is no name. A refusal does not repeat the text."""
    if not isinstance(name, str | os.PathLike):
        return name if isinstance(name, Address) else None
    text = name if isinstance(name, str) else _SCHEME_IN_PATH.sub(r"\1://", os.fsdecode(name))
    if not (start := _SCHEME.match(text)):
        if _MISTYPED.match(text):
            raise InputError(
                "a name looks like a mistyped address. Write s3://BUCKET/KEY or gs://BUCKET/KEY, "
                "with two slashes and nothing in front. For a local file, give its absolute path"
            )
        return None
    if start[2]:
        raise InputError(
            f"{start[2]}:// is not supported. Give a path, or an s3:// or gs:// address"
        )
    scheme, rest, user = start[1].lower(), text[start.end() :], ""
    if re.match(r"[^/?]*[:@]", rest):  # a secret key may hold a slash, or an @ of its own
        user, _, rest = rest.rpartition("@")
    path, query = (*_QUERY.split(rest, 1), "")[:2]
    bucket, _, key = path.partition("/")
    if not _BUCKET.fullmatch(bucket):
        raise InputError(f"an address must start with a bucket's name: {scheme}://BUCKET/KEY")
    credentials = tuple(map(unquote, user.split(":", 1))) if user else ()
    if scheme == "s3" and len(credentials) == 1:
        raise InputError("credentials in an address are written s3://ACCESS_KEY:SECRET@BUCKET/KEY")
    if scheme == "gs" and credentials not in ((), ("anonymous",)):
        raise InputError("a gs:// address takes no credentials. Set GOOGLE_APPLICATION_CREDENTIALS")
    options = dict(parse_qsl(query, keep_blank_values=True))
    if not options.keys() <= set(_OPTIONS[scheme]) or "@" in "".join(options.values()):
        allowed = ", ".join(_OPTIONS[scheme])
        raise InputError(
            f"{scheme}://{path}: the options after ? are {allowed}, with no credentials"
        )
    if ".." in key.split("/"):
        raise InputError(f"{scheme}://{path}: an address cannot hold ..")
    found = Bucket(scheme, bucket, tuple(sorted(options.items())), credentials)
    return Address(found, PurePosixPath(key.lstrip("/")))


def recorded_source(text: str, folder: Location) -> str | Address:
    """A data source from the job.json in `folder`. In the same bucket, it gets the same credentials."""
    if not (address := as_address(text)):
        return text
    if isinstance(folder, Address) and folder.bucket == address.bucket:
        return Address(folder.bucket, address.key)
    # A stranger may have written it. S3's requests are only signed, but Google's carry a token.
    if address.bucket.scheme == "gs" and "endpoint_override" in dict(address.bucket.options):
        raise InputError(
            f"the job read {address} from a server of its own, so give that data again"
        )
    return address
