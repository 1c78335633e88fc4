import uuid
from functools import partial

from tailrace.clients.aws import s3
from tailrace.clients.aws.session import Access


def test_every_page_is_listed_and_every_batch_deleted(ministack, monkeypatch):
    monkeypatch.setattr(s3, "_KEYS_PER_DELETE", 2)
    call = partial(Access().client("s3", "the bucket").call, Bucket=uuid.uuid4().hex)
    call("create_bucket")
    for key in "abcd":
        call("put_object", Key=key, Body=b"")
    pages = [[each["Key"] for each in page["Contents"]] for page in s3.listing_pages(call, MaxKeys=3)]
    assert pages == [["a", "b", "c"], ["d"]]
    assert s3.delete_objects(call, ["a", "b", "c"]) == {}
    assert [each["Key"] for each in s3.objects_under(call, "")] == ["d"]
