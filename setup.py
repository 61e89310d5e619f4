"""The compiled extensions: every module of linearize/_kernels. The rest is in setup.cfg."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# Fused multiply-adds round differently between machines, and one seed must give one order.
FLAGS = ["-std=c++17", "-g0", "-O2", "-ffp-contract=off"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
LINK_FLAGS = []
if sys.platform == "win32":
    FLAGS = ["/std:c++17"]
elif os.environ.get("LINEARIZE_CHECKED"):  # see .ci/checked-kernels
    FLAGS += ["-O0", "-g1", "-fno-wrapv", "-D_GLIBCXX_ASSERTIONS", *SANITIZERS]
    LINK_FLAGS = SANITIZERS

extensions = [
    Extension(
        f"linearize._kernels.{path.stem}",
        [path.as_posix()],
        language="c++",
        extra_compile_args=FLAGS,
        extra_link_args=LINK_FLAGS,
    )
    for path in sorted(Path("linearize/_kernels").glob("[!_]*.py"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "boundscheck": False,
            "cdivision": True,
            "infer_types": True,
            "initializedcheck": False,
            "wraparound": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
