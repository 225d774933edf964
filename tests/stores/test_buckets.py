"""Which of Arrow's errors are worth another try. The texts are those of real stores."""

import pytest

from croupier.base.stores import buckets
from croupier.errors import AccessError, InputError, StorageError


@pytest.mark.parametrize(
    ("text", "kind", "tries"),
    [
        ("AWS Error NETWORK_CONNECTION during GetObject operation: curlCode: 18", StorageError, 3),
        ("AWS Error NO_SUCH_UPLOAD during CompleteMultipartUpload operation", StorageError, 3),
        ("AWS Error UNKNOWN (HTTP status 400) during CompleteMultipartUpload op", StorageError, 3),
        ("AWS Error NO_SUCH_BUCKET during CreateMultipartUpload operation", InputError, 1),
        ("AWS Error ACCESS_DENIED during CreateMultipartUpload operation", AccessError, 1),
        ("google::cloud::Status(NOT_FOUND: Permanent error", InputError, 1),
    ],
)
def test_only_a_fault_that_may_pass_is_tried_again(monkeypatch, caplog, text, kind, tries):
    monkeypatch.setattr(buckets, "PAUSES_S", (0.001, 0.001))
    monkeypatch.setattr(buckets.Bucket, "_files", None)
    calls = []

    def fail(files):
        calls.append(files)
        raise OSError(text)

    with pytest.raises(kind, match=r"^s3://b/k: "):
        buckets.Bucket("s3", "b").call("s3://b/k", fail)
    assert (len(calls), len(caplog.records)) == (tries, tries > 1)
