"""Builds the Cython modules: the runtime once, and the kernels for each instruction set and floating-point type.

Without a C compiler the install still succeeds, and the library runs on NumPy alone.
"""

import os
import platform
import shlex
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

PACKAGE = "tmva_dnn.backends.cpu.native"
NATIVE = Path(*PACKAGE.split("."))
GENERATED = Path("build", "generated")

AVX2 = ["-mavx2", "-mfma", "-mbmi2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
INSTRUCTION_SETS = {"baseline": []} | ({"avx2": AVX2, "avx512": AVX512} if platform.machine() == "x86_64" else {})

# Contraction is off so that only v_fma fuses, and results do not depend on how the compiler inlines a loop.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-pthread"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "binding": False,
    "auto_pickle": False,
}


def translated(name: str) -> Path:
    """The C file of a Cython module."""
    module = Extension(f"{PACKAGE}.{name}", [str(NATIVE / f"{name}.pyx")])
    return Path(cythonize(module, build_dir=str(GENERATED), compiler_directives=DIRECTIVES)[0].sources[0])


def extension(name: str, source: Path, flags: list[str], depends: Path) -> Extension:
    return Extension(
        f"{PACKAGE}.{name}",
        [str(source)],
        include_dirs=[str(NATIVE), numpy.get_include()],
        depends=[*map(str, NATIVE.glob("*.h")), str(depends)],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_25_API_VERSION")],
        extra_compile_args=[*FLAGS, *flags, *shlex.split(os.environ.get("TMVA_DNN_CFLAGS", ""))],
        extra_link_args=["-pthread"],
        libraries=["m"],
        optional=True,
    )


def variant(kernels: Path, instruction_set: str, dtype: str) -> Extension:
    """The kernels under a module name of their own, through a file that includes their C."""
    name = f"{instruction_set}_{dtype}"
    lines = [
        f"#define PyInit_kernels PyInit_{name}",
        "#define CYTHON_INLINE inline __attribute__((always_inline))",
        *(["#define TMVA_DNN_DOUBLE"] if dtype == "float64" else []),
        f'#include "{kernels.name}"\n',
    ]
    source = kernels.with_name(f"{name}.c")
    if not source.exists() or source.read_text() != "\n".join(lines):
        source.write_text("\n".join(lines))
    return extension(name, source, INSTRUCTION_SETS[instruction_set], kernels)


runtime, kernels = translated("runtime"), translated("kernels")
setup(
    packages=[*find_packages(include=["tmva_dnn*"]), "tmva_dnn.cuda_src"],
    package_dir={"tmva_dnn.cuda_src": "cuda_src"},
    ext_modules=[
        extension("runtime", runtime, [], runtime),
        *(variant(kernels, name, dtype) for name in INSTRUCTION_SETS for dtype in ("float32", "float64")),
    ],
    options={"build_ext": {"parallel": min(os.cpu_count() or 1, 8)}},
)
