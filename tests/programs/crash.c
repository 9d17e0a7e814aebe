/* Linked into the stencil example with --wrap. At the checkpoint of step $CRASH_AT, the other ranks
 * get their parts to disk, and rank 2 is killed with its own part put but not ended. */
#include <fluxline_mpi.h>
#include <signal.h>
#include <stdlib.h>

fluxline_status __real_fluxline_end_step(fluxline_writer *, double, int64_t);

fluxline_status __wrap_fluxline_end_step(fluxline_writer *writer, double time, int64_t step) {
  static int calls; /* The step's first is for the output, and its second for the checkpoint. */
  int rank;
  const char *at = getenv("CRASH_AT");
  if (!at || step != atoll(at) || ++calls < 2) return __real_fluxline_end_step(writer, time, step);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank != 2) __real_fluxline_end_step(writer, time, step);
  fluxline_flush(writer);
  MPI_Barrier(MPI_COMM_WORLD);
  return rank == 2 ? raise(9) : FLUXLINE_OK;
}
