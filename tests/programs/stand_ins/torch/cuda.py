import os
from types import SimpleNamespace

queued, capturing = [], []


def _lazy_call(call):
    queued.append(call)


def init():
    while queued:
        queued.pop(0)()


def device_count():
    return 2


def get_device_properties(device):
    return SimpleNamespace(pci_domain_id=0, pci_bus_id=4 + device, pci_device_id=0)


def set_device(device):
    assert device == 1


def synchronize():
    if capturing:
        os.abort()


class CUDAGraph:
    def capture_begin(self):
        capturing.append(self)

    def capture_end(self):
        capturing.remove(self)

    def replay(self):
        pass
