"""The loop's status in Prometheus' text format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuinfo import printable
from labeller.monitoring.status import Status
from labeller.state.history import History
from labeller.state.node_state import NodeState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PREFIX = "amdgpu_labeller_"
_GPU_ERROR_LABELS = ("code", "address", "serial_number")
_GPU_INFO_LABELS = (
    "address",
    "product",
    "device_id",
    "serial_number",
    "vbios_version",
    "driver",
    "compute_partition",
    "memory_partition",
)


class Metrics:
    def __init__(self, status: Status) -> None:
        self._status = status

    def render(self) -> bytes:
        """Return the response body for /metrics."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield each metric family, as prometheus_client's collector interface requires."""
        status = self._status
        yield CounterMetricFamily(_PREFIX + "writes", "Writes of labels or annotations.", status.writes)
        yield CounterMetricFamily(_PREFIX + "repairs", "Writes that undid another's change.", status.repairs)
        yield CounterMetricFamily(_PREFIX + "errors", "Failed writes and watches.", status.errors)
        yield _make_gauge(
            "out_of_step_seconds",
            "Time since the labels were last known to be in sync; 0 while they are.",
            status.out_of_sync_seconds,
        )
        yield _make_gauge("holding", "1 while labels are held for an unsettled GPU.", bool(status.held_for))
        yield _make_gauge(
            "conflicts", "Labels that another manager set to another value.", len(status.conflicts)
        )

        state, inventory = status.state, status.inventory
        gpus, has_had_gpus = inventory.gpus if inventory else (), state.has_had_gpus
        yield _make_gauge("healthy", "0 while there is an error finding, and otherwise 1.", state.healthy)
        yield _make_gauge(
            "expected_gpus", "Physical GPUs expected.", state.expected_count if has_had_gpus else None
        )
        present = sum(gpu.state != "missing" for gpu in state.gpus)
        yield _make_gauge("present_gpus", "Physical GPUs on the bus.", present if has_had_gpus else None)
        findings = ((finding.code, finding.severity) for finding in state.findings)
        yield _count_rows("findings", "Findings of the health checks.", ("code", "severity"), findings)
        yield _count_rows(
            "gpu_findings",
            "1 for each finding and each GPU that it names.",
            ("severity", *_GPU_ERROR_LABELS),
            _list_gpu_findings(state),
        )
        yield _make_episode_times(state.history, status.clock())
        models = ((gpu.product or gpu.product_name, gpu.device_id, gpu.driver) for gpu in gpus)
        yield _count_rows("gpus", "Physical GPUs, by model.", ("model", "device_id", "driver"), models)
        details = ([getattr(gpu, field) for field in _GPU_INFO_LABELS] for gpu in gpus)
        yield _count_rows("gpu_info", "1 for each physical GPU.", _GPU_INFO_LABELS, details)
        drivers = ((driver.name, driver.version or "in-tree") for driver in state.drivers)
        yield _count_rows("driver_info", "1 for each loaded GPU driver.", ("driver", "version"), drivers)


def _list_gpu_findings(state: NodeState) -> set[tuple[str | None, ...]]:
    """A finding that names no GPU has the address of its NIC, or none."""
    cached_gpus = state.unpack_gpus() if state.findings else []
    rows: set[tuple[str | None, ...]] = set()
    for fault in state.findings:
        serials = {gpu.address: gpu.serial_number for gpu in fault.select_gpus(cached_gpus)}
        rows |= {
            (fault.severity, fault.code, address, serials.get(address or ""))
            for address in fault.gpus or (fault.nic,)
        }
    return rows


def _make_episode_times(history: History, now: float) -> Metric:
    """From the history, so that an alert sees an error which a reboot erased between two scrapes."""
    summary = "When each GPU last had each hardware error, within the history."
    family = GaugeMetricFamily(
        _PREFIX + "gpu_last_error_timestamp_seconds", summary, labels=_GPU_ERROR_LABELS
    )
    times = {
        _escape_row((episode.code, gpu.address, gpu.serial_number)): episode.last_seen or int(now)
        for gpu in history.gpus
        for episode in gpu.episodes
    }
    for values, time in sorted(times.items()):
        family.add_metric(values, time)
    return family


def _escape_row(row: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(printable(value or "") for value in row)


def _make_gauge(name: str, summary: str, value: float | None) -> Metric:
    """The gauge has no sample if `value` is None."""
    return GaugeMetricFamily(_PREFIX + name, summary, value)


def _count_rows(
    name: str, summary: str, labels: Sequence[str], rows: Iterable[Sequence[str | None]]
) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, summary, labels=labels)
    counts = Counter(map(_escape_row, rows))
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family
