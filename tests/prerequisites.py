import os

import pytest


def lacking(reason):
    """A test needs what is not installed. CI installs everything, so there that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
