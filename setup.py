"""Builds in a new folder each time. The rest of the build is described in pyproject.toml.

Whatever an earlier install had left in `build/` would be installed again: deleted modules, or an outdated extension.
"""

from tempfile import TemporaryDirectory

from setuptools import setup

with TemporaryDirectory() as folder:
    setup(options={"build": {"build_base": folder}, "build_ext": {"cython_c_in_temp": True}})
