"""docs/executors.md: the example pipeline as a batch job, and unattended."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import fluxline
from fluxline.analysis import Pipeline
from fluxline.diagnostics.synthetic_kstar import write_shot
from manual import ROOT
from processes import wait_for


def follow(page):
    pytest.importorskip("mpi4py")
    if not Path(sys.executable).with_name("mpiexec").exists():
        pytest.skip("mpiexec, from the package mpich, is absent")
    cluster = Pipeline(source="a", results="b", **tomllib.loads(page.take("scheduler_file")))
    assert cluster.executor.scheduler_file.name == "scheduler.json"

    shutil.copytree(ROOT / "examples/pipelines", ".", dirs_exist_ok=True)
    os.utime(write_shot("data/ecei", seconds=0.06), (0, 0))
    page.sh("fluxline send data/ecei/ECEI.025000.GT.h5 shot\n")
    page.stand_in("sbatch", 'SLURM_JOB_ID=7 exec bash "$@"')
    page.stand_in("srun", 'exec mpiexec -n 2 "$@"')
    page.replace("-n 33", "-n 2")
    page.replace("SOURCE RESULTS", "shot results")
    page.run()
    assert len(fluxline.open("results").launches) == 2 and Path("timeline-7.png").exists()

    wait_for(Path("summaries/25000-GT.png").exists, 100)
    assert fluxline.open(f"{page.url}/results/25000/GT")["map_phase"].shape == (2, 192, 3)
