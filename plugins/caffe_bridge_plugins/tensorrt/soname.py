"""Giving a loaded library a second name, with no compiler and no file on disk.

The dynamic loader answers dlopen(NAME) with any loaded library whose SONAME is NAME, and looks symbols up in that
library's dependencies too. So an empty library that has the wanted name and depends on the real one is an alias.
"""

import ctypes
import os
import struct

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_ET_DYN, _EM_X86_64 = 3, 62
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NULL, _DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 0, 1, 4, 5, 6, 10, 11, 14
_READ_WRITE = 6


def empty_library(soname: str, needed: str) -> bytes:
    """An x86-64 ELF shared object with a name, one dependency and nothing else."""
    symbols = bytes(24)
    hashes = struct.pack("<4I", 1, 1, 0, 0)
    strings = f"\0{soname}\0{needed}\0".encode()
    dynamic_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 8 * _DYNAMIC_ENTRY.size
    symbols_at = dynamic_at + dynamic_size
    hashes_at = symbols_at + len(symbols)
    strings_at = hashes_at + len(hashes)
    size = strings_at + len(strings)
    dynamic = [
        (_DT_SONAME, 1),
        (_DT_NEEDED, len(soname) + 2),
        (_DT_HASH, hashes_at),
        (_DT_STRTAB, strings_at),
        (_DT_SYMTAB, symbols_at),
        (_DT_STRSZ, len(strings)),
        (_DT_SYMENT, len(symbols)),
        (_DT_NULL, 0),
    ]
    identity = b"\x7fELF\2\1\1"  # 64-bit, little-endian, version 1
    return b"".join(
        [
            _HEADER.pack(
                identity, _ET_DYN, _EM_X86_64, 1, 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, 3, 0, 0, 0
            ),
            _SEGMENT.pack(_PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, 0x10000),
            _SEGMENT.pack(_PT_DYNAMIC, _READ_WRITE, dynamic_at, dynamic_at, dynamic_at, dynamic_size, dynamic_size, 8),
            # Without this one the loader would want an executable stack.
            _SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
            *(_DYNAMIC_ENTRY.pack(*entry) for entry in dynamic),
            symbols,
            hashes,
            strings,
        ]
    )


def alias(name: str, loaded: str) -> None:
    """Make dlopen(name) find the library that is already loaded as `loaded`. Raises OSError if that fails."""
    # Left open: the loader knows a library by its path too, and a later file could be given the same number.
    descriptor = os.memfd_create(name)
    os.write(descriptor, empty_library(name, loaded))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")
