"""Compiles an example, or exports it as a small C library that runs without CuTe DSL.

With CLC_CUTE_LIBRARIES set to a folder, libraries are kept there and found there again. So a
folder filled on one machine serves another that has a GPU but not CuTe DSL. Empty it after a
change to the code.
"""

import ctypes
import functools
import importlib
import importlib.metadata
import inspect
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

_RUNTIME = "libcuda_dialect_runtime_static.a"


def compile_example(module: str, target: str, dump: Path | None = None, **options: Any) -> Any:
    """The module's `launch`, for `Config(**options)`. With `dump`, PTX and cubin are kept."""
    import cutlass
    from cutlass import cute

    example = importlib.import_module(module)
    config = example.Config(**options)
    space = cutlass.AddressSpace.gmem
    pointers = [cute.runtime.make_ptr(it, 0, space, assumed_align=16) for it in config.pointers]
    sizes = [cutlass.Int32(0)] * (len(inspect.signature(example.launch).parameters) - 2)
    arguments = [*pointers, *sizes[len(pointers) :], cute.runtime.make_fake_stream(), config]
    keep = f" --keep-ptx --keep-cubin --dump-dir {dump}" if dump else ""
    return cute.compile(example.launch, *arguments, options=f"--gpu-arch {target}{keep}")


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def build(module: str, target: str, **options: Any) -> Path:
    """Build the library and return its path. Its loader must provide CUDA's runtime."""
    folder = Path(os.environ.get("CLC_CUTE_LIBRARIES") or _temporary_folder().name)
    words = [module, target, *(f"{name}={value}" for name, value in sorted(options.items()))]
    library = folder / f"{'-'.join(words).replace(' ', '')}.so"
    if not library.exists():
        compiled = compile_example(module, target, **options)
        site = Path(inspect.getfile(importlib.import_module("cutlass"))).parents[2]
        folder.mkdir(parents=True, exist_ok=True)
        export(compiled, library, runtime=next(site.rglob(_RUNTIME)))
    return library


def export(compiled: Any, library: Path, runtime: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        compiled.export_to_c(work, "example", "example")
        entry = f"_mlir_example_launch=_mlir_example__mlir_ciface_{compiled.function_name}"
        flags = ["-shared", "-fPIC", f"-Wl,-Bsymbolic,--exclude-libs,ALL,--defsym,{entry}"]
        subprocess.run(["cc", *flags, Path(work, "example.o"), runtime, "-o", library], check=True)


class Library:
    """An exported `launch`. Call it with device addresses, sizes and a stream's handle."""

    def __init__(self, path: Path, device: int = 0) -> None:
        self._library = ctypes.CDLL(str(path))
        self._module = ctypes.c_void_p()
        module = ctypes.pointer(self._module)
        self._call("cuda_init", module)
        self._call("cuda_load_to_device", module, ctypes.c_int32(device))

    def __call__(self, *arguments: int, stream: int = 0) -> None:
        # On a little-endian host, a 64-bit word also serves where 32 bits are read.
        self._call("launch", *map(ctypes.c_int64, (*arguments, stream)))

    def _call(self, name: str, *arguments: Any) -> None:
        status = ctypes.c_int32()
        packed = [ctypes.addressof(it) for it in (*arguments, status)]
        self._library[f"_mlir_example_{name}"]((ctypes.c_void_p * len(packed))(*packed))
        if status.value:
            raise RuntimeError(f"{name} failed with CUDA error {status.value}")


def load(module: str, target: str, **options: Any) -> Library:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    path = build(module, target, **options)
    ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path, ctypes.RTLD_GLOBAL)
    return Library(path)
