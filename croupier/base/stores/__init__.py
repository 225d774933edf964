"""Object storage: wherever the user names a file or a folder, it may be an s3:// or gs:// address.

`location` turns the name into a `Path`, or into an `Address` that answers the same questions. All
reading and writing is of local files, which `reading` downloads first and `writing` uploads after.
"""

from croupier.base.stores.addresses import (
    Address,
    Location,
    as_address,
    is_name,
    location,
    recorded_source,
)
from croupier.base.stores.buckets import hide_credentials
from croupier.base.stores.downloads import Download, Downloads, reading
from croupier.base.stores.local_folders import mirrored, working_folder
from croupier.base.stores.outputs import check_file_output, check_folder_output, check_parent_exists
from croupier.base.stores.uploads import check_writable, finish_publishing, publish, writing

__all__ = [
    "Address",
    "Download",
    "Downloads",
    "Location",
    "as_address",
    "check_file_output",
    "check_folder_output",
    "check_parent_exists",
    "check_writable",
    "finish_publishing",
    "hide_credentials",
    "is_name",
    "location",
    "mirrored",
    "publish",
    "reading",
    "recorded_source",
    "working_folder",
    "writing",
]
