"""Object storage: wherever the user names a file or a folder, it may be an s3:// or gs:// address.

`location` turns the name into a `Path`, or into an `Address` that answers the same questions. All
reading and writing is of local files, which `reading` downloads first and `writing` uploads after.
"""

from croupier.base.stores.addresses import (
    Address,
    Location,
    as_address,
    location,
    recorded_source,
)
from croupier.base.stores.buckets import hide_credentials
from croupier.base.stores.downloads import Download, Downloads, reading
from croupier.base.stores.uploads import (
    check_writable,
    finish_publishing,
    mirrored,
    publish,
    working_folder,
    writing,
)

__all__ = [
    "Address",
    "Download",
    "Downloads",
    "Location",
    "as_address",
    "check_writable",
    "finish_publishing",
    "hide_credentials",
    "location",
    "mirrored",
    "publish",
    "reading",
    "recorded_source",
    "working_folder",
    "writing",
]
