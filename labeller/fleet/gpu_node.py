"""What one Node's metadata says of its GPUs and its labeller: pure functions."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from gpuinfo import ComputeMode, Driver, HostFinding, MemoryMode, Traits
from labeller.fleet.from_labels import count_labelled_gpus, has_gpu_labels, is_marked_by_nfd
from labeller.fleet.stale_labels import find_stale_condition, find_stale_labels
from labeller.kube.node import FIELD_MANAGER, Json, parse_owned_keys
from labeller.labels.definitions import INVENTORY_ANNOTATION, PREFIX
from labeller.labels.plan import EXPECTED_COUNT, FAULT, HEALTHY, parse_count
from labeller.state.annotation import UnreadableAnnotationError, decode_state
from labeller.state.gpu_records import GpuLayout, GpuModel, join_record
from labeller.state.node_state import NodeState

# labelling     its labels and its inventory are this program's
# observing     this program writes only the inventory
# feature-file  NFD sets its labels from this program's file
# labels-only   it has labels and no inventory, as from the Go labeller
# gone          it has an inventory, but the labeller that wrote it has stopped
# unreadable    its inventory can't be used
# none          NFD has seen an AMD GPU, and nothing has labelled it
Labeller = Literal["labelling", "observing", "feature-file", "labels-only", "gone", "unreadable", "none"]

HEALTH_ORDER = {"unhealthy": 0, "unknown": 1, "healthy": 2}

# The Go labeller's name in managedFields.
_GO_MANAGER = "k8s-node-labeller"
_NFD_ANNOTATION = "nfd.node.kubernetes.io/feature-labels"
_INSTALL_REMEDY = "Run the labeller there; with --observe it changes no label."
_POD_REMEDY = "See whether the labeller's pod runs there, and read its log."
_NO_VERDICT = HostFinding("no-verdict", "warning", (), "the labeller hasn't judged the GPUs yet", _POD_REMEDY)
_NODE_REMEDY = "See why with `kubectl describe node`."
_STALE_REMEDY = (
    "Run a labeller that maintains them there. Or remove a label with `kubectl label node NAME KEY-`, "
    "and the condition as docs/install.md says."
)


class StatusReader(Protocol):
    """What a Node's metadata doesn't say. See FleetReader."""

    def has_ready_pod(self, node_name: str, account: str) -> bool | None: ...

    def get_condition_status(self, node_name: str) -> str | None: ...


class GpuNode(NamedTuple):
    """A Node's GPUs and findings. `health` is a key of HEALTH_ORDER."""

    name: str
    labeller: Labeller
    health: str
    # False if the Node isn't Ready or its labeller has stopped, so that what it last reported may be old.
    is_monitored: bool
    # How many physical GPUs have each set of traits; 0 where the number is unknown.
    gpus: Mapping[Traits, int]
    expected_count: int | None
    # A finding about the labeller itself is last.
    findings: list[HostFinding]
    inventory: NodeState | None
    # For each GPU of `inventory`, by its indexes `model` and `layout`.
    traits_by_index: Mapping[tuple[int, int], Traits]
    # The Node's JSON. Reports don't keep it, so that only a few pages are in memory.
    item: Json

    def list_traits(self) -> list[Traits]:
        """Return the traits of the GPUs. If all are missing, return theirs, so that the model is known."""
        return list(self.gpus or dict.fromkeys(self.traits_by_index.values())) or [Traits("unknown")]


def parse_gpu_node(item: Json, cluster: StatusReader) -> GpuNode | None:
    """Return what the Node's row `item` and `cluster` say about its GPUs, or None if it shows no AMD GPU."""
    metadata, name = item["metadata"], item["metadata"]["name"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    inventory, decode_error = _decode_inventory(annotations.get(INVENTORY_ANNOTATION), name)
    healthy, warning = None, None
    labeller: Labeller
    stale: dict[str, str] = {}
    if inventory:
        labeller, healthy, warning = _get_status(inventory, metadata, cluster)
        stale = find_stale_labels(inventory, item) | find_stale_condition(
            inventory, item, cluster.get_condition_status
        )
    elif decode_error:
        message = f"the inventory annotation is {decode_error}, so only labels are shown"
        remedy = "Upgrade this plugin if it is older than the labeller. Else restart the labeller there."
        labeller, warning = "unreadable", _make_warning("unreadable-inventory", message, remedy)
    elif HEALTHY in annotations.get(_NFD_ANNOTATION, "").split(","):
        labeller, healthy = "feature-file", labels.get(HEALTHY) == "true" or None
        warning = None if HEALTHY in labels else _NO_VERDICT
    elif has_gpu_labels(labels):
        message = "labelled without an inventory, as by the Go labeller, so health is unknown"
        labeller, warning = "labels-only", _make_warning("labels-only", message, _INSTALL_REMEDY)
    elif is_marked_by_nfd(labels):
        message = "NFD has found an AMD GPU, but no labeller has labelled it"
        labeller, warning = "none", _make_warning("no-labeller", message, _INSTALL_REMEDY)
    else:
        return None

    findings = [
        HostFinding(fault.code, fault.severity, fault.gpus, fault.message, fault.remedy)
        for fault in (inventory.findings if inventory else ())
    ]
    has_error = any(finding.severity == "error" for finding in findings)
    if not has_error and (healthy is False or (labels.get(HEALTHY) == "false" and HEALTHY not in stale)):
        has_error = True
        code, remedy = labels.get(FAULT) or "unhealthy", "Read the labeller's log there."
        findings.insert(0, HostFinding(code, "error", (), "marked unhealthy, with no detail", remedy))
    if stale:
        message = f"the inventory contradicts {', '.join(f'{key}={stale[key]}' for key in sorted(stale))}"
        findings.append(_make_warning("stale-labels", message, _STALE_REMEDY))
    # The column says Unknown if the Node has no Ready condition at all, which is no evidence.
    if not (is_ready := "NotReady" not in item["cells"]["Status"]):
        message = "the Node isn't Ready, so what its labeller last reported may be old"
        findings.append(_make_warning("node-not-ready", message, _NODE_REMEDY))
    is_monitored = is_ready and labeller != "gone"
    health = "unhealthy" if has_error else "healthy" if healthy and is_monitored else "unknown"
    findings += [warning] if warning else []
    expected_count = inventory.expected_count if inventory else parse_count(labels.get(EXPECTED_COUNT))
    traits = _index_traits(inventory) if inventory else {}
    present = (gpu for gpu in inventory.gpus if gpu.state != "missing") if inventory else ()
    counts = Counter(traits[gpu.model, gpu.layout] for gpu in present)
    gpus = counts if traits else count_labelled_gpus(labels)
    return GpuNode(
        name, labeller, health, is_monitored, gpus, expected_count, findings, inventory, traits, item
    )


def _decode_inventory(text: str | None, node_name: str) -> tuple[NodeState | None, str | None]:
    """Return the state in the annotation `text`, or why it is unreadable. Another Node's counts as absent."""
    try:
        state = decode_state(text) if text else None
    except UnreadableAnnotationError as error:
        return None, str(error)
    return state if state and state.node in (None, node_name) else None, None


def _get_status(
    inventory: NodeState, metadata: Json, cluster: StatusReader
) -> tuple[Labeller, bool | None, HostFinding | None]:
    labeller: Labeller = "observing" if inventory.observed else "labelling"
    reason = _detect_stopped_labeller(inventory, metadata) if labeller == "labelling" else None
    if inventory.pod_account and cluster.has_ready_pod(metadata["name"], inventory.pod_account) is False:
        reason = f"no pod of {inventory.pod_account} is ready there"
    if reason:
        message = f"{reason}, so the labeller seems gone and the inventory may be old"
        return "gone", None, _make_warning("labeller-gone", message, _POD_REMEDY)
    if inventory.healthy is None:
        return labeller, None, _NO_VERDICT
    return labeller, inventory.healthy, None


def _detect_stopped_labeller(inventory: NodeState, metadata: Json) -> str | None:
    """Return why the labeller seems to have stopped: a change that it would have reverted, if any."""
    labels = metadata.get("labels") or {}
    owned = parse_owned_keys(metadata["annotations"])
    has_driver = any(model.driver == "amdgpu" for model in inventory.models)
    is_settled = all(gpu.state == "settled" for gpu in inventory.gpus) and not inventory.findings
    if any(key not in labels for key in owned) or (has_driver and is_settled and not has_gpu_labels(labels)):
        return "its labels have been removed"
    writers = [entry for entry in metadata.get("managedFields") or () if not entry.get("subresource")]
    own_times = (entry.get("time", "") for entry in writers if entry.get("manager") == FIELD_MANAGER)
    own_time = max(own_times, default="")
    for entry in writers:
        if entry.get("manager") == _GO_MANAGER and entry.get("time", "") > own_time and PREFIX in str(entry):
            return "the Go labeller has written since"
    return None


def _index_traits(inventory: NodeState) -> dict[tuple[int, int], Traits]:
    traits = {}
    for model_index, layout_index in dict.fromkeys((gpu.model, gpu.layout) for gpu in inventory.gpus):
        model, layout = inventory.models[model_index].model_dump_json(), inventory.layouts[layout_index]
        modes = layout.compute_partition, layout.memory_partition
        traits[model_index, layout_index] = _build_traits(model, *modes, inventory.drivers)
    return traits


@functools.cache
def _build_traits(
    model_json: str, compute: ComputeMode | None, memory: MemoryMode | None, drivers: tuple[Driver, ...]
) -> Traits:
    """Cached, since records are slow to build and a fleet has few models. A GpuModel isn't hashable."""
    layout = GpuLayout(compute_partition=compute, memory_partition=memory)
    return Traits.of(join_record(GpuModel.model_validate_json(model_json), layout, ""), drivers)


def _make_warning(code: str, message: str, remedy: str) -> HostFinding:
    return HostFinding(code, "warning", (), message, remedy)
