"""Makes a snapshot: the files that discovery, `gpuinfo devices` and the health checks read, and no others."""

import errno
from dataclasses import replace

from gpuinfo.discovery.host import Host
from gpuinfo.discovery.retry import iterate_attempts
from gpuinfo.discovery.scan import is_current, read_host
from gpuinfo.health.collectors.environment import read_environment
from gpuinfo.health.collectors.state import list_amdgpu_functions
from gpuinfo.health.one_shot import read_vitals
from gpuinfo.health.vitals import READ_PENDING
from gpuinfo.kernel import pci
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import try_list_directory
from gpuinfo.snapshot.pack import pack_recording
from gpuinfo.snapshot.recorder import Recorder


def take_snapshot(host: Host) -> bytes:
    """Return a snapshot of `host` as a gzipped tar archive. Raises BusUnreadableError."""
    for _ in iterate_attempts():
        recorder = Recorder(host)
        query_render_node = recorder.query_render_node if host.query_render_node else None
        recorded = replace(host, sysfs=recorder, query_render_node=query_render_node)
        scan = read_host(recorded, links=True)
        inventory, environment = scan.inventory, read_environment(host, scan.inventory)
        if not recorder.is_inconsistent and is_current(host, scan):
            break
    for path in ("module", "module/amdgpu"):  # so that an unpacked copy doesn't seem to lack a mount
        try_list_directory(recorder, path)
    on_amdgpu = list_amdgpu_functions(host.sysfs, inventory)
    for target in on_amdgpu:  # for `gpuinfo devices`
        pci.read_vram_used(Reader(recorder, target.directory, []))
    vitals = read_vitals(replace(recorded, environment=environment), inventory)
    timed_out = {gpu.address for gpu in vitals.gpus if gpu.not_checked.get("ras") == READ_PENDING}
    recording = recorder.finish()
    manifest = recording.manifest
    for gpu, directory, _ in on_amdgpu:
        if gpu.address in timed_out and f"{directory}/ras" not in recording.listings:
            manifest.errors[f"{directory}/ras"] = errno.ETIMEDOUT  # or it would seem to have no RAS
    manifest.environment = environment
    manifest.has_vitals = host.has_vitals
    keys = sorted({(gpu.device_id or "", gpu.revision or "") for gpu in inventory.functions})
    manifest.amdgpu_ids = "".join(
        f"{key[0]}, {key[1]}, {host.name_table[key]}\n" for key in keys if key in host.name_table
    )
    return pack_recording(recording)
