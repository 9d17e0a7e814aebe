#!/bin/bash
# Analyses one run on a Slurm cluster. Rank 0 coordinates, and every other rank is a worker.
#
#   sbatch analyze.slurm ecei.toml SOURCE RESULTS
#
# Each node must reach SOURCE and RESULTS: folders on a shared file system, or a hub, for which
# FLUXLINE_INVITE names an invite that the nodes can read. mpi4py must use the site's MPI.
# If the job is pre-empted or runs out of time, the same command goes on where it stopped.

#SBATCH --job-name=fluxline-analyze
#SBATCH --ntasks=33
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=1G
#SBATCH --time=00:15:00
#SBATCH --requeue

# The ranks fill the cores, so BLAS must not add threads.
export OMP_NUM_THREADS=1

srun fluxline analyze "$@" --executor mpi --timeout 600 --timeline "timeline-$SLURM_JOB_ID.png"
