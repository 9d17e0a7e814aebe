#!/bin/bash
# Runs the stencil code over as many time slots as it needs, with checkpoints here and output at home.
#
#   sbatch job.slurm https://home:7433/waves/run1 -n 512 -s 100000 -e 100 -k 5000
#
# Submit it from a folder that outlives the job and holds ./stencil, after `fluxline login`.
#SBATCH --ntasks=4
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --open-mode=append
# A minute or two before the time limit, SIGTERM goes to the ranks, but not to this script.
#SBATCH --signal=TERM@60
set -u
home=${1:?give the run at home, as in https://home:7433/waves/run1}
shift

# Requeueing keeps the job's id. What the link has not taken waits in the spool for the next slot.
export FLUXLINE_SPOOL=$PWD/job-$SLURM_JOB_ID/spool
mkdir -p "$FLUXLINE_SPOOL" || exit

# This script gets SIGTERM only when the job is cancelled or preempted. It then waits for the ranks
# to close, and leaves it to Slurm whether the job runs again.
ended_by_slurm=false
trap ended_by_slurm=true TERM

srun ./stencil -o "$home" -c "job-$SLURM_JOB_ID/checkpoints" "$@"
status=$?

if $ended_by_slurm; then
  exit $status
elif ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
elif ((status == 0)); then
  # Something is left only if the hub was away at the end.
  fluxline drain --wait "$FLUXLINE_SPOOL"
else
  exit $status
fi
