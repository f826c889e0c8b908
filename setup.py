"""The fast path's C module. Everything else about the package is in pyproject.toml."""

import sysconfig

from setuptools import Extension, setup

# Where the module cannot be built, rtckern uses its Python fallback. So it is without a C compiler,
# and on free-threaded Python, which has no limited API.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    setup()
else:
    native = Extension(
        "rtckern.runtime.fast_path.native",
        ["rtckern/runtime/fast_path/native.c"],
        py_limited_api=True,
        optional=True,
    )
    setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}})
