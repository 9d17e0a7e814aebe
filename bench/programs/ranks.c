/* Times one way for MPI ranks to write checkpoints, for cluster.py.
 *
 *   ranks files|shared|fluxline FOLDER ARRAYS SIDE CHECKPOINTS
 *
 * Rank 0 prints a line of JSON for each checkpoint, with the ranks' greatest of: the stall,
 * the processor time of other threads, and the time until it was synced. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fluxline_mpi.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int rank, ranks, arrays, side;
static size_t cells;
static double *data;

static void require(int truth, const char *what, const char *why) {
  if (truth) return;
  fprintf(stderr, "rank %d cannot %s: %s\n", rank, what, why ? why : strerror(errno));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check(fluxline_status status) { require(!status, "write", fluxline_message()); }

static double seconds(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double background(void) {
  return seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID);
}

static void write_own_file(const char *folder, int step) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d.%d", folder, step, rank);
  FILE *file = fopen(path, "w");
  require(file != NULL, "make a file", NULL);
  require(fwrite(data, sizeof *data * cells, arrays, file) == (size_t)arrays && !fflush(file) &&
              !fsync(fileno(file)) && !fclose(file), "write a file", NULL);
}

/* Each global array lies in one piece, as parallel HDF5 would store it, by one collective write. */
static void write_shared_file(const char *folder, int step) {
  char path[4096];
  MPI_File file;
  MPI_Datatype block, mine;
  snprintf(path, sizeof path, "%s/%d", folder, step);
  MPI_Type_contiguous(cells, MPI_DOUBLE, &block);
  MPI_Type_vector(arrays, 1, ranks, block, &mine);
  MPI_Type_commit(&block), MPI_Type_commit(&mine);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_set_view(file, rank * cells * sizeof *data, block, mine, "native", MPI_INFO_NULL);
  MPI_File_write_all(file, data, arrays, block, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  MPI_File_close(&file);
  MPI_Type_free(&block), MPI_Type_free(&mine);
}

static void put_step(fluxline_writer *out, int step) {
  int64_t count[] = {side, side, side}, shape[] = {(int64_t)side * ranks, side, side};
  int64_t start[] = {(int64_t)side * rank, 0, 0};
  fluxline_block block = {.ndim = 3, .count = count, .shape = shape, .start = start};
  for (int i = 0; i < arrays; i++) {
    char name[20];
    snprintf(name, sizeof name, "field%d", i);
    check(fluxline_put(out, name, FLUXLINE_FLOAT64, data + i * cells, &block));
  }
  check(fluxline_end_step(out, step, step));
}

int main(int count, char **arguments) {
  int threads;
  MPI_Init_thread(&count, &arguments, MPI_THREAD_FUNNELED, &threads);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const char *way = arguments[1], *folder = arguments[2], *agent = getenv("FLUXLINE_AGENT");
  arrays = atoi(arguments[3]), side = atoi(arguments[4]), cells = (size_t)side * side * side;
  require((data = malloc(arrays * cells * sizeof *data)) != NULL, "allocate", NULL);
  for (int waited = 0; agent && access(agent, F_OK); waited++, usleep(100000))
    require(waited < 600, "find the agent", "start one on each node with --each-node");
  fluxline_writer *out = NULL;
  if (!strcmp(way, "fluxline")) check(fluxline_writer_open_mpi(folder, NULL, MPI_COMM_WORLD, &out));

  for (int step = 0; step < atoi(arguments[5]); step++) {
    for (size_t i = 0; i < arrays * cells; i++) data[i] = step + rank + 1e-6 * i;
    MPI_Barrier(MPI_COMM_WORLD);
    double begun = MPI_Wtime(), before = background(), mine[3], most[3];
    if (out) put_step(out, step);
    else if (!strcmp(way, "files")) write_own_file(folder, step);
    else write_shared_file(folder, step);
    mine[0] = MPI_Wtime() - begun;
    if (out) check(fluxline_flush(out));
    mine[1] = fmax(0, background() - before), mine[2] = MPI_Wtime() - begun;
    MPI_Reduce(mine, most, 3, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("[%g, %g, %g]\n", most[0], most[1], most[2]);
  }
  check(fluxline_close(out));
  MPI_Finalize();
}
