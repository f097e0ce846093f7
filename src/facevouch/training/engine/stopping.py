"""Deferring SIGTERM and Ctrl-C until the current training step is complete and saved."""

import signal
import threading
from typing import Any, Self

import torch
from torch import distributed

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class DeferredStop:
    """Defers the first signal until the block exits. A second signal takes effect immediately.

    `device` is where distributed processes exchange the signal number.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._received_signal = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            for signal_number in _SIGNALS:
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    self._handlers[signal_number] = signal.signal(signal_number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_handlers()
        if self._received_signal:
            signal.raise_signal(self._received_signal)

    def is_requested(self) -> bool:
        """Return whether any process has received a signal. All must stop after the same step."""
        if not distributed.is_initialized():
            return bool(self._received_signal)
        received = torch.tensor(self._received_signal, device=self._device)
        distributed.all_reduce(received, distributed.ReduceOp.MAX)
        if signal_number := int(received):
            self._received_signal = signal_number
        return bool(signal_number)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        self._received_signal = signal_number
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for signal_number, handler in self._handlers.items():
            signal.signal(signal_number, handler)


def ignore_stop_signals(_worker: int) -> None:
    """Run in each loader worker: a scheduler signals it too, and the last step still needs its batch."""
    for signal_number in _SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
