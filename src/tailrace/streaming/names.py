"""What a pipeline's resources are called. All follow from one name, so a plan can state them before they exist."""

import re
from dataclasses import dataclass, replace
from hashlib import sha256

from tailrace.errors import UsageError

_LONGEST = 44  # a role's name has room for 64 characters, and a bucket's for 63
_NAME = re.compile(rf"[a-z][a-z0-9-]{{0,{_LONGEST - 2}}}[a-z0-9]")


@dataclass(frozen=True)
class Names:
    name: str
    """Of the stack, the function and the Kinesis stream. In lower case, as Redshift's default settings need."""
    partition: str
    region: str
    account: str

    @property
    def bucket(self) -> str:
        return f"{self.name}-{self._suffix[:16]}"

    @property
    def bucket_arn(self) -> str:
        return f"arn:{self.partition}:s3:::{self.bucket}"

    @property
    def register(self) -> str:
        """The bucket that all pipelines of the account and Region share."""
        return f"tailrace-masks-{self.of('')._suffix[:16]}"

    @property
    def function_role(self) -> str:
        return f"{self.name}-lambda-{self._suffix[:8]}"

    @property
    def function_role_arn(self) -> str:
        return f"arn:{self.partition}:iam::{self.account}:role/{self.function_role}"

    @property
    def redshift_role(self) -> str:
        return f"{self.name}-redshift-{self._suffix[:8]}"

    @property
    def redshift_role_arn(self) -> str:
        return f"arn:{self.partition}:iam::{self.account}:role/{self.redshift_role}"

    @property
    def log_group(self) -> str:
        return f"/aws/lambda/{self.name}"

    def of(self, name: str) -> "Names":
        """Another pipeline's, in the same account and Region."""
        return replace(self, name=name)

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    @property
    def _suffix(self) -> str:
        """Roles are shared by all Regions, and buckets by all accounts."""
        return sha256(f"{self.account}/{self.region}/{self.name}".encode()).hexdigest()


def chosen_name(table: str, given: str | None) -> str:
    if given is None:
        name = "-".join(["tailrace", *re.findall(r"[a-z0-9]+", table.lower())])
        return name if len(name) <= _LONGEST else f"{name[: _LONGEST - 8]}{sha256(table.encode()).hexdigest()[:8]}"
    if not _NAME.fullmatch(given):
        raise UsageError(
            f"--name is {given!r}, but must be 2 to {_LONGEST} lower-case letters, digits and dashes, "
            "with a letter first and no dash last."
        )
    return given
