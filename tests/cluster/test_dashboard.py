"""The dashboard's queries, on a real Prometheus that scrapes real labellers."""

import contextlib
import json
import subprocess

import urllib3
import yaml

from tools.control_plane import find_free_port
from tools.manifests import find_objects, render_chart
from tools.programs import prepare_bin_directory
from tools.waiting import wait_until


@contextlib.contextmanager
def run_prometheus(directory, ports_by_node):
    """Yield a function that returns a query's samples, each as its sorted label values and its value."""
    targets = [{"targets": [f"127.0.0.1:{port}"], "labels": {"node": node}} for node, port in ports_by_node]
    scrape = {"job_name": "labellers", "scrape_interval": "1s", "static_configs": targets}
    (directory / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{find_free_port()}"

    def run_query(expression):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            response = urllib3.request("GET", f"http://{address}/api/v1/query", fields={"query": expression})
            samples = response.json()["data"]["result"] if response.status == 200 else []
            return {
                (*map(sample["metric"].get, sorted(sample["metric"])), sample["value"][1])
                for sample in samples
            }

    command = [prepare_bin_directory(("prometheus",)) / "prometheus", f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            yield run_query
        finally:
            process.terminate()


def test_each_query_describes_the_fleet(worker, tmp_path):
    [config_map] = find_objects("ConfigMap", render_chart("--set=dashboard.enabled=true"))
    panels = json.loads(config_map["data"]["amdgpu-labeller.json"])["panels"]
    healthy, unhealthy = worker("radeon"), worker("mi300x")
    serial = (unhealthy.machine.pci(3) / "serial_number").read_text().strip()
    ports = [(node.name, node.start().wait_for_ready().port) for node in (healthy, unhealthy)]
    unhealthy.machine.lose(3)
    unhealthy.wait_for_health("false", "gpu-missing", "8")
    # A second release on a node must not double its counts.
    ports.append((healthy.name, healthy.start().wait_for_ready().port))
    with run_prometheus(tmp_path, ports) as run_query:
        wait_until(lambda: run_query("sum(up)") == {("3",)})
        results = {panel["title"]: run_query(panel["targets"][0]["expr"]) for panel in panels}
    assert results == {
        "GPUs by model": {("MI300X", "7"), ("RX7900XTX", "1")},
        "Unhealthy nodes": {("1",)},
        "Errors by node": {("gpu-missing", unhealthy.name, "1")},
        "Findings by GPU": {("0000:65:00.0", "gpu-missing", unhealthy.name, serial, "error", "1")},
        "Driver versions": {("amdgpu", "6.12.12", "1"), ("amdgpu", "in-tree", "1")},
        "VBIOS versions": {("MI300X", "113-TEST-001", "7"), ("RX7900XTX", "113-TEST-001", "1")},
    }
