from pathlib import Path
from statistics import median

import click

from benchmarks import chart, commands, faults, fleet, in_image, reactions, start, steady, storm
from benchmarks.labellers import list_labellers
from benchmarks.workers import add_workers
from tools.cluster import Cluster
from tools.control_plane import ControlPlane
from tools.samples import Machine

PARTS = ("commands", "reactions", "faults", "start", "churn", "idle", "storm", "fleet")


@click.command()
@click.option(
    "--go-labeller", type=click.Path(exists=True, executable=True, resolve_path=True, path_type=Path)
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, executable=True, path_type=Path),
    help="Another version's k8s-node-labeller, whose startup is measured in the same rounds.",
)
@click.option("--only", multiple=True, type=click.Choice([*PARTS, "image"]), help="[default: all but image]")
@click.option(
    "--nodes", type=click.IntRange(20), default=5000, show_default=True, help="The largest cluster."
)
@click.option(
    "--chart", "chart_file", type=click.Path(dir_okay=False), help="Write the startup chart to this file."
)
def main(go_labeller, baseline, only, nodes, chart_file):
    """Print medians, with the lowest and highest in brackets."""
    parts = set(only or PARTS)
    if "commands" in parts:
        commands.run_benchmark()
    if "fleet" in parts:
        with ControlPlane() as plane:
            cluster = Cluster(plane)
            cluster.install()
            fleet.run_benchmark(cluster, [nodes // 10, nodes])
    if parts <= {"commands", "fleet"}:
        return
    with ControlPlane(audit=True) as plane:
        cluster = Cluster(plane)
        cluster.install()
        spx_machine, cpx_machine = (
            Machine(plane.directory / name, name) for name in ("mi300x", "mi300x-cpx")
        )
        programs = list_labellers(cluster, go_labeller)
        baselines = [programs[0]._replace(name="baseline", program=baseline.absolute())] if baseline else []
        if parts & {"start", "storm"}:  # the storm's process count depends on the peak memory
            seconds, peaks = start.run_benchmark(
                cluster, programs + baselines, spx_machine, [1, nodes // 5, nodes]
            )
            if chart_file:
                chart.draw_chart(chart_file, seconds, peaks)
        elif parts & {"churn", "idle"}:
            add_workers(cluster, 0, nodes)
        if "churn" in parts:
            steady.measure_churn(cluster, programs, spx_machine, nodes)
        if "idle" in parts:
            steady.measure_idle(cluster, programs, cpx_machine)
        if "reactions" in parts:
            reactions.run_benchmark(cluster)
        if "faults" in parts:
            faults.run_benchmark(cluster)
        if "image" in parts:
            in_image.run_benchmark(cluster, spx_machine)
        if "storm" in parts:
            peak_bytes = {program.name: median(peaks[program.name, nodes]) for program in programs}
            storm.run_benchmark(cluster, programs, spx_machine, peak_bytes, nodes)


main()
