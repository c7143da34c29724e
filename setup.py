"""Builds the C runtime. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("native")

setup(
    ext_modules=[
        Extension(
            "singa_like.backends.cpu._native",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.glob("*.h"))),
            extra_compile_args=["-std=gnu11", "-O2", "-pthread", "-fvisibility=hidden"],
            extra_link_args=["-pthread"],
        )
    ]
)
