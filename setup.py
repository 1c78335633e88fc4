"""Builds the compiled decoder. The rest of the build is described in pyproject.toml."""

from tempfile import TemporaryDirectory

from setuptools import Extension, setup

# Optional, so that the install goes on where there is no C compiler. The plain decoder runs there.
decoder = Extension(
    "tailrace.decode.compiled.page",
    ["src/tailrace/decode/compiled/page.pyx"],
    optional=True,
    # The code that reports a failed bounds check makes each small function look too large to inline.
    define_macros=[("CYTHON_INLINE", "inline __attribute__((always_inline))")],
)

# Whatever an earlier install had left in build/ would be installed again: deleted modules, or an outdated extension.
with TemporaryDirectory() as folder:
    setup(ext_modules=[decoder], options={"build": {"build_base": folder}, "build_ext": {"cython_c_in_temp": True}})
