"""Serves TensorBoard for one run, in a worker process that exits with the main process."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path

from opencda_marl.display import Display
from opencda_marl.parallel.pool import WorkerPool
from sim_bridge.errors import InputError


class TensorBoardServer:
    """Listens on localhost. If `port` is 0, it uses the first free port from 6006 upwards."""

    def __init__(self, log_directory: Path, port: int) -> None:
        # Suppresses the warning that TensorFlow is not installed.
        with redirect_stderr(StringIO()), warnings.catch_warnings():
            from tensorboard import program

            server = program.TensorBoard()
        for logger_name in ("tensorboard", "werkzeug"):
            logging.getLogger(logger_name).setLevel(logging.ERROR)
        server.configure(
            logdir=str(log_directory),
            host="127.0.0.1",
            port=port or None,
            load_fast="false",  # The fast loader is a subprocess, which would outlive a killed run.
            reload_interval=2,
        )
        try:
            self._url = server.launch()
        except program.TensorBoardServerException as error:
            raise InputError(f"--monitor: {error.msg}") from None

    def get_url(self) -> str:
        return self._url

    def close(self) -> None:
        """Do nothing: the server's threads exit with the worker process."""


@contextmanager
def serve_tensorboard(log_directory: Path, port: int | None, display: Display) -> Iterator[None]:
    """Serve `log_directory` during the block, and print the URL. Do nothing if `port` is None."""
    if port is None:
        yield
        return
    with WorkerPool([partial(TensorBoardServer, log_directory, port)], lambda: None) as pool:
        display.print_message(f"Monitor: {pool.run_call(0, TensorBoardServer.get_url)}")
        yield
