"""Borrow the workers of a Dask scheduler as an executor."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from typing import Any

from pbframe.errors import PbframeError
from pbframe.io.files import first_line
from pbframe.tasks import expect_workers

CONNECT_SECONDS, FIRST_WORKER_SECONDS = 4, 60


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError as error:
        raise PbframeError("--scheduler needs Dask: pip install 'pbframe[dask]'.") from error
    from distributed.comm import CommClosedError

    with _connect(distributed, address) as client:
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise PbframeError(
                f"The Dask scheduler at {address} has no workers. Start one with `dask worker {address}`."
            ) from error
        try:
            # Without pure=False, Dask hashes every block of counts to name its task.
            executor = client.get_executor(pure=False)
            expect_workers(executor)
            yield executor
        except (
            distributed.KilledWorker,
            CancelledError,
            CommClosedError,
            distributed.client.ClosedClientError,
        ) as error:
            raise PbframeError(
                f"The Dask cluster at {address} gave up the work: {first_line(error)} "
                "Check that the scheduler is up, and that its workers have this pbframe and enough memory."
            ) from error


def _connect(distributed: Any, address: str) -> Any:
    remedy = "Start one with `dask scheduler` and give the address that it prints, or leave out --scheduler."
    if not address.strip():
        raise PbframeError(f"The address of the Dask scheduler is empty. {remedy}")
    try:
        distributed.comm.get_address_host_port(address)  # a Client with a malformed address hangs as it closes
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise PbframeError(f"Cannot reach a Dask scheduler at {address}: {first_line(error)}. {remedy}") from error
