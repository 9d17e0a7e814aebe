/* On two ranks: prints why each communicator is refused. */
#include <fluxline_mpi.h>

int main(int count, char **arguments) {
  MPI_Comm refused[2] = {MPI_COMM_NULL};
  fluxline_writer *out;
  fluxline_reader *in;
  int rank, wrong = 0;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &refused[1]);
  for (int n = 0; n < 2; n++) {
    wrong |= fluxline_writer_open_mpi("run", NULL, refused[n], &out) != FLUXLINE_INVALID || out;
    wrong |= fluxline_restart_mpi("run", NULL, refused[n], &in) != FLUXLINE_INVALID || in;
    if (rank == 0) puts(fluxline_message());
  }
  MPI_Finalize();
  return wrong;
}
