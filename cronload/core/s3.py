"""Object storage. Credentials, region and endpoint come from the usual AWS_* settings."""

import os
from typing import Any

from cronload.core.secrets import missing
from cronload.core.settings import setting

SECRETS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]


def filesystem(url: str, *, anonymous: bool = False) -> tuple[Any, str]:
    """A pyarrow file system for an s3:// URL, and the path inside it.

    Keys are passed explicitly: the AWS library's own search for them ends in a slow call to a metadata service.
    """
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow import fs

    if not anonymous and (unset := [name for name in SECRETS if not setting(name)]):
        raise missing(unset[0])
    keys = dict(
        zip(("access_key", "secret_key", "session_token"), map(setting, [*SECRETS, "AWS_SESSION_TOKEN"]), strict=True)
    )
    return fs.S3FileSystem(
        **({"anonymous": True} if anonymous else keys),
        region=setting("AWS_REGION") or setting("AWS_DEFAULT_REGION") or "us-east-1",
        endpoint_override=setting("AWS_ENDPOINT_URL"),
        connect_timeout=10,
        request_timeout=60,
    ), url.removeprefix("s3://")
