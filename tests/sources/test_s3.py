import uuid

import pytest

from tailrace.clients.aws import s3
from tailrace.clients.aws.access import AwsAccess


def test_every_page_is_listed_and_every_batch_deleted(ministack, monkeypatch):
    monkeypatch.setattr(s3, "KEYS_PER_DELETE", 2)
    bucket = s3.Bucket(AwsAccess().client("s3", "the bucket"), uuid.uuid4().hex)
    assert not bucket.exists()
    bucket.call("create_bucket")
    for key in "abcd":
        bucket.put(key, key.encode())
    pages = [[each["Key"] for each in page["Contents"]] for page in bucket.pages(MaxKeys=3)]
    assert pages == [["a", "b", "c"], ["d"]]
    assert bucket.remove_all(["a", "b", "c"]) == {}
    assert list(bucket.keys("")) == ["d"]
    assert (bucket.exists(), bucket.read("a"), bucket.read("d")) == (True, None, b"d")


def test_a_question_mark_belongs_to_the_key_unless_the_url_takes_a_query():
    url = "S3://bucket/a//b/?region=eu-west-1"
    assert s3.S3Location.parse(url).key == "a//b/?region=eu-west-1"
    location = s3.S3Location.with_query(url)
    assert (str(location.tidied() / "c"), location.query) == ("s3://bucket/a/b/c", "region=eu-west-1")
    assert location.key == "a//b/"


@pytest.mark.parametrize(
    "url", ["bucket/a", "s3:///a", "s3://a:b@bucket", "s3://bucket/\0", "s3://bucket/" + "é" * 513]
)
def test_a_place_that_s3_cannot_have_is_no_location(url):
    assert s3.S3Location.parse(url) is None
