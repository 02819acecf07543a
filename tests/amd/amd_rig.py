"""An AmdSource over a made-up tree, read by hand on the tree's own clock."""

from amd_tree import AmdTree
from gemmscope.telemetry.amd.source import AmdSource


class Rig(AmdTree):
    def __init__(self, tmp_path, monkeypatch):
        super().__init__(tmp_path / "sys")
        monkeypatch.setenv("GEMMSCOPE_SYSFS_ROOT", str(self.root))
        self.warnings = []
        self.source = None

    def open(self, amdsmi=None):
        self.source = AmdSource(self.warnings.append, amdsmi, lambda: self.clock_s)
        return self.source.devices

    def read(self, after_s=0.0, index=0, probe="metrics"):
        """The known values of one device."""
        if after_s:
            self.advance(after_s)
        device = (self.source.devices if self.source else self.open())[index]
        [found] = [candidate for candidate in device.probes if candidate.name == probe]
        return {name: value for name, value in found.read().items() if value is not None}
