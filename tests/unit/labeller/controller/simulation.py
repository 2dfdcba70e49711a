"""The real loop, with a fake clock and in-memory metadata."""

from gpuinfo import GpuVitals, RasBlock, Vitals
from labeller.controller.config import Config
from labeller.controller.loop import Loop
from labeller.labels.plan import CurrentMetadata, WriteResult, apply_merge_patch
from labeller.monitoring.status import Status
from labeller.outputs.base import MetadataSource
from labeller.outputs.log import LogOutput
from labeller.outputs.metadata import MetadataOutput
from labeller.outputs.metrics import MetricsOutput
from labeller.outputs.observer import Observer
from labeller.state.annotation import decode_state
from labeller.state.history_annotation import decode_history

START_TIME = 1_800_000_000.0
HEALTHY_VITALS = Vitals(gpus=[GpuVitals(address=address) for address in "abcdefghiz"], complete=True)


def build_vitals(address, complete=True, uncorrectable=0, **fields):
    block = RasBlock(block="umc", enabled=True, uncorrectable=uncorrectable, correctable=0, deferred=0)
    others = [gpu for gpu in HEALTHY_VITALS.gpus if gpu.address != address]
    return Vitals(gpus=[GpuVitals(address=address, ras=[block], **fields), *others], complete=complete)


class FakeStore(MetadataSource):
    name, uid = "the store", "first"

    def __init__(self, labels):
        self.current = CurrentMetadata(labels)
        self.patches = []
        self.renewal_count = 0
        # Called with each patch first, like an admission webhook. It may raise, or return "drop".
        self.admit = lambda patch: None

    def refresh(self, now):
        self.refreshed_at = now

    def write(self, planner):
        before, patch = self.current, planner(self.current)
        if self.admit(patch) != "drop":
            changes = patch._replace(labels=apply_merge_patch(before.labels, patch.labels), conflicts=None)
            self.current = before._replace(
                **{field: value for field, value in changes._asdict().items() if value is not None}
            )
        self.patches.append(patch)
        return WriteResult(before, patch)

    def renew_labels(self):
        self.renewal_count += 1


class FakeMetadataOutput(MetadataOutput):
    def write(self, planner):
        return self._source.write(planner)

    def renew_labels(self):
        self._source.renew_labels()

    def find_conflicting_managers(self, patch):
        return f"the manager of {', '.join(patch.labels)}"


class FakeObserverOutput(Observer, FakeMetadataOutput):
    pass


class Simulation:
    def __init__(self, inventory=None, labels=None, vitals=HEALTHY_VITALS, extra_outputs=(), **config):
        self.now, self.store, self._extra_outputs = START_TIME, FakeStore(labels or {}), extra_outputs
        self.boot_count = 0
        self.restart(inventory, vitals, **config)

    def reboot(self, seconds=100):
        """The next `restart` is in a new boot, after `seconds` of downtime."""
        self.now += seconds
        self.boot_count += 1

    def restart(self, inventory=None, vitals=HEALTHY_VITALS, *, observe=False, once=False, **config):
        self.status = Status(lambda: self.now)
        outputs = [
            (FakeObserverOutput if observe else FakeMetadataOutput)(self.store, self.status),
            *self._extra_outputs,
            LogOutput(skip_held=once),
            MetricsOutput(self.status),
        ]
        config = Config(**config, defer_during_grace=once, boot_id=f"boot-{self.boot_count}")
        self.loop = Loop(self.store, outputs, config, self.status)
        self.step(vitals, inventory)

    def step(self, *events):
        for event in events:
            self.loop.post(event)
        self.loop.receive_events(self.now)
        self.deadline = self.loop.step()

    def advance_clock(self, seconds):
        """Step only at the deadlines that the loop returns."""
        end = self.now + seconds + 1e-5
        for _ in range(1000):
            if self.deadline is None or self.deadline > end:
                self.now = round(end, 3)
                return
            self.now = max(self.deadline, self.now + 0.0005)
            self.step()
        raise AssertionError("the loop returned 1000 deadlines in one interval")

    def edit_metadata(self, labels=None, **fields):
        self.edit_metadata_offline(labels, **fields)
        self.step()

    def edit_metadata_offline(self, labels=None, **fields):
        """Edit without a step, as while the labeller isn't running."""
        changes = {
            key if "/" in key else f"amd.com/gpu.{key}": value for key, value in (labels or {}).items()
        }
        self.store.current = self.store.current._replace(
            labels=apply_merge_patch(self.store.current.labels, changes), **fields
        )

    def __getitem__(self, kind):
        return self.labels.get(kind if "/" in kind else f"amd.com/gpu.{kind}")

    @property
    def labels(self):
        return self.store.current.labels

    @property
    def health(self):
        return self["healthy"], self["fault"], self["expected-count"]

    @property
    def stored_state(self):
        return decode_state(self.store.current.annotation)

    @property
    def episodes(self):
        """The serial number or address, the code, and whether it lasts, for each stored episode."""
        gpus = decode_history(self.store.current.history).gpus if self.store.current.history else ()
        return [
            (gpu.serial_number or gpu.address, episode.code, episode.last_seen is None)
            for gpu in gpus
            for episode in gpu.episodes
        ]

    @property
    def gpu_states(self):
        return {gpu.record.address: gpu.state for gpu in self.stored_state.unpack_gpus()}
