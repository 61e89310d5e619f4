"""PyTorch's default random generators: one for the CPU, and one for each accelerator in use.

Saving and restoring their states lets planning leave no mark, and lets a draw be repeated.
"""

import contextlib
from collections.abc import Iterator

import torch


def devices() -> list[torch.device]:
    """Return the devices that have a generator. This starts no accelerator."""
    found = [torch.device("cpu")]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        module = torch.get_device_module(accelerator)
        if getattr(module, "is_initialized", lambda: True)():
            found += [torch.device(accelerator.type, at) for at in range(module.device_count())]
    return found


def rng_state(device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


def set_rng_state(device: torch.device, state: torch.Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def state_size(device: torch.device) -> int:
    """States are kept on the CPU, so they take nothing from another device."""
    return rng_state(device).nbytes if device.type == "cpu" else 0


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Put every generator back as it was, seed included."""
    states = {device: rng_state(device) for device in devices()}
    try:
        yield
    finally:
        for device, state in states.items():
            set_rng_state(device, state)
