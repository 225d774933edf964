"""What an address means, and that nothing repeats its credentials. No store is called."""

from pathlib import Path

import pytest

from croupier.base.stores import as_address, hide_credentials, location, recorded_source
from croupier.base.userfiles import split_reference
from croupier.errors import InputError


@pytest.mark.parametrize(
    ("text", "shown", "credentials"),
    [
        ("s3://b/a/day=7/", "s3://b/a/day=7", ()),
        ("gs://b", "gs://b", ()),
        (Path("s3://b/k"), "s3://b/k", ()),
        ("s3://b/part-?.csv", "s3://b/part-?.csv", ()),
        ("s3://b/10:30/me@home%20.csv", "s3://b/10:30/me@home%20.csv", ()),
        ("s3://id:a%2Fb@b/k?region=x", "s3://b/k", ("id", "a/b")),
        ("S3://id:a/b+c@d:e?f=@b/k", "s3://b/k", ("id", "a/b+c@d:e?f=")),
        ("gs://anonymous@b/k", "gs://b/k", ("anonymous",)),
    ],
)
def test_an_address_is_shown_without_its_credentials(text, shown, credentials):
    address = as_address(text)
    assert (str(address), address.bucket.credentials) == (shown, credentials)
    assert as_address(address.with_options) == address
    assert not any(each in repr(address) + address.with_options for each in credentials[1:])


@pytest.mark.parametrize(
    "text", ["data.csv", "s3", "/s3:file", "s3.csv", "s3//file", "./s3://b", "net.py:build", "a:/b"]
)
def test_anything_else_is_a_path(text):
    assert location(text) == Path(text)


@pytest.mark.parametrize(
    "text",
    [
        "s3://id:HUSH",
        "s3://id:HUSH/more",
        "s3://HUSH@b/k",
        "s3://id:HUSH@",
        "s3://b/k?secret_key=HUSH",
        "s3://b/k?X-Amz-Signature=HUSH",
        "s3://b/k?endpoint_override=me:HUSH@host",
        "s3://id:HUSH@b/../k",
        "gs://id:HUSH@b/k",
        "s3a://id:HUSH@b/k",
        "https://host/k?token=HUSH",
        "s3://id:HUSH@b/net.py",
        "s3://id:HUSH@b/net.py:build",
    ],
)
def test_a_refusal_keeps_the_secret(text):
    with pytest.raises(InputError) as refusal:
        split_reference("the data", text)
    assert "HUSH" not in str(refusal.value)


@pytest.mark.parametrize("text", ["s3://id:a/b@c@b/k", "s3:/id:a@b/k"])
def test_a_message_that_repeats_an_argument_loses_the_credentials(text):
    assert hide_credentials(f"extra argument ({text})").replace("//", "/") == (
        "extra argument (s3:/b/k)"
    )


def test_a_saved_job_cannot_send_a_google_token_to_its_own_server():
    assert recorded_source("gs://b/k", Path("run")) == as_address("gs://b/k")
    with pytest.raises(InputError, match="give that data again"):
        recorded_source("gs://b/k?endpoint_override=127.0.0.1:1", as_address("gs://b/run"))


def test_a_saved_job_borrows_credentials_only_within_its_bucket():
    folder = as_address("s3://id:secret@b/run")
    assert recorded_source("s3://b/k", folder).bucket.credentials == ("id", "secret")
    for other in "s3://c/k", "s3://b/k?endpoint_override=127.0.0.1:1":
        assert not recorded_source(other, folder).bucket.credentials


@pytest.mark.parametrize(
    "start", [" s3://", "\ngs://", "'s3://", "s3:", "S3:/", "s3 ://", "s3//", " https://"]
)
def test_a_mistyped_address_is_no_local_path(start):
    text = f"{start}id:HUSH@models/z"
    with pytest.raises(InputError, match="mistyped address") as refusal:
        location(text)
    assert "HUSH" not in str(refusal.value) + hide_credentials(f"extra argument ({text})")


@pytest.mark.parametrize("name", ["s3:models/z", "s3:/models/z", Path(" s3://models/z")])
def test_a_mistyped_address_without_credentials_is_refused(name):
    with pytest.raises(InputError, match="mistyped address"):
        location(name)
