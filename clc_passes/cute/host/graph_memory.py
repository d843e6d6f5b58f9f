"""Emits the host code that lends a plan's buffers to a captured graph, for as long as it lives.

Each captured launch has its own table, and the launches that one stream captures share a workspace.
They are ordinary allocations, since a graph with an allocation node can have only one executable.
The loans are a linked list. CUDA marks a loan when its graph is gone, and a later launch frees it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import Ordering
from ...ir.symbols import address_of
from .code import POINTER, RELAXED, HostCode

_NEXT, _HAS_ENDED, _CAPTURE, _STREAM, _ADDRESS, _SIZE, _LOAN_BYTES = range(0, 56, 8)
_NON_BLOCKING = _NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1


class GraphMemory:
    def __init__(self, host: HostCode) -> None:
        self._host, self._builder = host, host.builder

    def lend(self, stream: Expr, size: Expr, is_table: bool) -> Expr:
        """Return an address, or 0 if there is no memory."""
        host, builder, zero = self._host, self._builder, self._builder.const(0, "i64")
        state, capture, graph = (host.local(zero) for _ in range(3))
        host.cuda("cudaStreamGetCaptureInfo", stream, state, capture, graph, zero, zero, zero)
        # A table is never shared. Its key is 0, which is no capture's id.
        key = [zero if is_table else host.load(capture, "i64"), self._as_integer(stream)]
        graph = host.load(graph, "i64")

        def matches(loan: Expr) -> Expr:
            is_same = self._load(loan, _CAPTURE).eq(key[0]) & self._load(loan, _STREAM).eq(key[1])
            return is_same & key[0].ne(0) & (self._load(loan, _SIZE) >= size)

        with self._locked():
            found = self._take_back(matches)
            (address,) = builder.update_if(
                found.eq(0) & graph.ne(0), lambda: [self._new(graph, key, size, is_table)], [found]
            )
        return address

    def take_back_if_newest_ended(self) -> None:
        """Free the loans of destroyed graphs. With no loans, this costs a launch one load."""
        builder = self._builder
        newest = builder.expr("llvm.load", [self._newest()], "i64", **RELAXED)
        with builder.when(newest.ne(0)), self._locked():
            newest = self._host.load(self._newest(), "i64")
            with builder.when(newest.ne(0)), builder.when(self._has_ended(newest)):
                self._take_back(lambda _: builder.const(0, "i1"))

    def _take_back(self, matches: Callable[[Expr], Expr]) -> Expr:
        """Free the loans of destroyed graphs. Gives the address of a live one that `matches`."""
        host, builder = self._host, self._builder

        def visit(values: Exprs) -> Exprs:
            link, found = values
            loan = self._load(link, _NEXT)

            def unlink() -> Exprs:
                host.cuda("cudaFree", self._load(loan, _ADDRESS))
                host.store(self._load(loan, _NEXT), self._field(link, _NEXT))
                self._realloc(loan, 0)
                return values

            def keep() -> Exprs:
                return [loan, matches(loan).select(self._load(loan, _ADDRESS), found)]

            return builder.either(self._has_ended(loan), unlink, keep, ["i64", "i64"])

        start = [self._as_integer(self._newest()), builder.const(0, "i64")]
        return builder.repeat_while(start, lambda it: self._load(it[0], _NEXT).ne(0), visit)[1]

    def _new(self, graph: Expr, key: Exprs, size: Expr, is_zeroed: bool) -> Expr:
        host, builder, zero = self._host, self._builder, self._builder.const(0, "i64")
        slot, side, held = (host.local(zero) for _ in range(3))
        loan = self._realloc(zero, _LOAN_BYTES)
        host.store(zero, self._field(loan, _HAS_ENDED))
        # The driver calls the destructor on a thread of its own. libc's `time(&word)` serves as
        # one, since it makes the word non-zero.
        host.declare("time", "i64", [POINTER])
        destructor, word = address_of(builder, "time", POINTER), self._field(loan, _HAS_ENDED)
        zeroing = [
            lambda: host.cuda("cudaStreamCreateWithFlags", side, _NON_BLOCKING),
            lambda: host.cuda(
                "cudaMemsetAsync", host.load(slot, "i64"), 0, size, host.load(side, POINTER)
            ),
            lambda: host.cuda("cudaStreamSynchronize", host.load(side, POINTER)),
            lambda: host.cuda("cudaStreamDestroy", host.load(side, POINTER)),
        ]
        status = host.until_failure(
            lambda: host.cuda("cudaMalloc", slot, size),
            *(zeroing if is_zeroed else []),
            lambda: host.cuda(
                "cudaUserObjectCreate", held, word, destructor, 1, _NO_DESTRUCTOR_SYNC
            ),
            lambda: host.cuda(
                "cudaGraphRetainUserObject", graph, host.load(held, "i64"), 1, _MOVE_REFERENCE
            ),
        )
        address, has_failed = host.load(slot, "i64"), status.ne(0)
        with builder.when(has_failed):
            host.store(builder.const(1, "i64"), word)
            host.cuda("cudaGetLastError")  # Clear the error, or the caller would find it.
        fields = {_CAPTURE: key[0], _STREAM: key[1], _ADDRESS: address, _SIZE: size}
        for offset, value in {_NEXT: host.load(self._newest(), "i64"), **fields}.items():
            host.store(value, self._field(loan, offset))
        host.store(loan, self._newest())
        return has_failed.select(zero, address)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the list's spin lock, in relaxed capture mode."""
        host, builder = self._host, self._builder
        lock = host.variable("loans_lock")
        builder.repeat([], lambda _: (host.exchange(lock, 1, Ordering.ACQUIRE).ne(0), []))
        with host.relaxed_capture_mode():
            yield
        host.exchange(lock, 0, Ordering.RELEASE)

    def _realloc(self, loan: Expr, byte_count: int) -> Expr:
        """This allocates if `loan` is 0, and frees if `byte_count` is 0."""
        return self._host.call("realloc", "i64", loan, self._builder.const(byte_count, "i64"))

    def _newest(self) -> Expr:
        return self._host.variable("newest_loan")

    def _has_ended(self, loan: Expr) -> Expr:
        word = self._field(loan, _HAS_ENDED)
        return self._builder.expr("llvm.load", [word], "i64", **RELAXED).ne(0)

    def _field(self, loan: Expr, offset: int) -> Expr:
        return self._builder.expr("llvm.inttoptr", [loan + offset], POINTER)

    def _load(self, loan: Expr, offset: int) -> Expr:
        return self._host.load(self._field(loan, offset), "i64")

    def _as_integer(self, pointer: Expr) -> Expr:
        return self._builder.expr("llvm.ptrtoint", [pointer], "i64")
