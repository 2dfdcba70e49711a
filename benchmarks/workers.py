"""Node objects of a real worker's size, and the pods of its jobs."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "Ready")
JOBS_PER_WORKER = 3
_TIMESTAMP = "2026-01-01T00:00:00Z"


def add_worker(cluster, name):
    def compute_digest(text):
        return hashlib.sha256(f"{name}{text}".encode()).hexdigest()

    features = [f"cpu-cpuid.FEATURE{number}" for number in range(40)]
    labels = {f"feature.node.kubernetes.io/{feature}": "true" for feature in features}
    labels |= {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    resources = {"cpu": "192", "memory": "2Ti", "pods": "110", "ephemeral-storage": "3Ti", "amd.com/gpu": "8"}
    times = {"lastHeartbeatTime": _TIMESTAMP, "lastTransitionTime": _TIMESTAMP}
    repositories = [f"registry.example.com/team/image-{number}" for number in range(45)]
    status = {
        "capacity": resources,
        "allocatable": resources,
        "addresses": [{"type": "Hostname", "address": name}],
        "conditions": [
            {
                "type": kind,
                "status": str(kind == "Ready"),
                "reason": "Kubelet",
                "message": "as expected",
                **times,
            }
            for kind in _CONDITIONS
        ],
        "images": [
            {"names": [f"{image}@sha256:{compute_digest(image)}", f"{image}:v1.2.3"], "sizeBytes": 10**9}
            for image in repositories
        ],
        "nodeInfo": {
            "machineID": compute_digest("id")[:32],
            "kernelVersion": "6.8.0",
            "kubeletVersion": "v1.34.0",
        },
    }
    annotations = {"nfd.node.kubernetes.io/feature-labels": ",".join(features)}
    return cluster.add_node(name, labels, metadata={"annotations": annotations}, status=status)


def get_worker_name(number):
    return f"worker-{number:04}"


def add_workers(cluster, current_count, target_count):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda number: add_worker(cluster, get_worker_name(number)),
                range(current_count, target_count),
            )
        )


def add_job_pods(cluster, current_count, target_count):
    """Bind JOBS_PER_WORKER pods, each with two GPUs, to each worker from the index `current_count` on."""
    container = {
        "name": "job",
        "image": "registry.example.com/team/image-1:v1.2.3",
        "env": [{"name": f"SETTING_{number}", "value": str(number)} for number in range(10)],
        "resources": {"limits": {"amd.com/gpu": "2", "cpu": "24", "memory": "256Gi"}},
    }

    def add_pod(number):
        spec = {"nodeName": get_worker_name(number), "containers": [container]}
        cluster.call(
            "POST", "/api/v1/namespaces/default/pods", {"metadata": {"generateName": "job-"}, "spec": spec}
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_pod, [*range(current_count, target_count)] * JOBS_PER_WORKER))
