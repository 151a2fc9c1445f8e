"""Builds the C libraries. They are optional: without a compiler, NumPy gives the same bits."""

from pathlib import Path

from setuptools import Extension, setup

# No contraction into fused multiply-adds: they would round differently from the NumPy paths.
FLAGS = ["-std=c11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]


def library(source: Path) -> Extension:
    """`package/name.c` becomes `package/_name`, which `anescope.native` opens with ctypes."""
    name = ".".join([*source.parent.parts[1:], f"_{source.stem}"])
    return Extension(
        name,
        [str(source)],
        depends=[str(header) for header in sorted(source.parent.glob("*.h"))],
        extra_compile_args=FLAGS,
        libraries=["m"],
        optional=True,
    )


PACKAGE = Path("src/anescope")
SOURCES = [*PACKAGE.glob("interpreter/**/*.c"), *PACKAGE.glob("engine/**/*.c")]
setup(ext_modules=[library(source) for source in sorted(SOURCES)])
