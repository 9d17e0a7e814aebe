/* A 3-D stencil code that streams its field and restarts from checkpoints on any number of ranks.
 *
 * It solves the wave equation u_tt = u_xx + u_yy + u_zz in the periodic unit cube, from a Gaussian
 * pulse at rest, by leapfrog. Each rank has a slab of z planes, in one layer of ghost cells.
 *
 *   stencil [-n CELLS] [-s STEPS] [-o TARGET] [-e EVERY] [-c FOLDER] [-k EVERY]
 *
 * -o and -e say where and how often to write u; -c and -k do so for checkpoints. SIGTERM makes it
 * write a checkpoint and exit with status 75. */
#define _POSIX_C_SOURCE 200809L
#include <fluxline_mpi.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>
#include <unistd.h>

#define AT(z, y, x) (((z) * (n + 2) + (y)) * (n + 2) + (x))

static const double COURANT = 0.5, PULSE_WIDTH = 0.125;
/* Seconds to wait for the hub after SIGTERM. Slurm allows 30 in all. */
static const double HURRIED_CLOSE = 10;

static int rank, ranks;
static int64_t n = 64, planes, first_plane;
static double *u, *v; /* v is du/dt, half a step behind u. */
static volatile sig_atomic_t terminated;

static void note_termination(int signal) { terminated = signal; }

static void check(fluxline_status status) {
  if (status == FLUXLINE_OK) return;
  fprintf(stderr, "stencil: %s\n", fluxline_message());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void fill_ghosts(void) {
  int below = (rank + ranks - 1) % ranks, above = (rank + 1) % ranks, plane = (int)AT(1, 0, 0);
  for (int64_t z = 1; z <= planes; z++) {
    for (int64_t i = 1; i <= n; i++) {
      u[AT(z, i, 0)] = u[AT(z, i, n)], u[AT(z, i, n + 1)] = u[AT(z, i, 1)];
      u[AT(z, 0, i)] = u[AT(z, n, i)], u[AT(z, n + 1, i)] = u[AT(z, 1, i)];
    }
  }
  MPI_Sendrecv(&u[AT(planes, 0, 0)], plane, MPI_DOUBLE, above, 0, u, plane, MPI_DOUBLE, below, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(&u[AT(1, 0, 0)], plane, MPI_DOUBLE, below, 1, &u[AT(planes + 1, 0, 0)], plane,
               MPI_DOUBLE, above, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void accelerate(double dt) {
  int64_t dz = AT(1, 0, 0), dy = AT(0, 1, 0);
  fill_ghosts();
  for (int64_t z = 1; z <= planes; z++)
    for (int64_t y = 1; y <= n; y++)
      for (int64_t i = AT(z, y, 1); i <= AT(z, y, n); i++) {
        double around = u[i - dz] + u[i + dz] + u[i - dy] + u[i + dy] + u[i - 1] + u[i + 1];
        v[i] += dt * n * n * (around - 6 * u[i]);
      }
}

static void begin(double dt) {
  for (int64_t z = 1; z <= planes; z++)
    for (int64_t y = 1; y <= n; y++)
      for (int64_t x = 1; x <= n; x++) {
        double a = (first_plane + z - 0.5) / n - 0.45, b = (y - 0.5) / n - 0.5;
        double c = (x - 0.5) / n - 0.55;
        u[AT(z, y, x)] = exp(-(a * a + b * b + c * c) / (2 * PULSE_WIDTH * PULSE_WIDTH));
      }
  accelerate(-dt / 2);
}

static void put_field(fluxline_writer *out, const char *name, const double *field) {
  int64_t count[] = {planes, n, n}, shape[] = {n, n, n}, start[] = {first_plane, 0, 0};
  int64_t ghosts[] = {1, 1, 1};
  fluxline_block block = {3, count, shape, start, ghosts, NULL, 0};
  check(fluxline_describe(out, name, "z, y, x", NULL, NULL));
  check(fluxline_put(out, name, FLUXLINE_FLOAT64, field, &block));
}

/* Reads the last complete checkpoint and returns its step, or -1 if there is none. */
static int64_t restart(const char *folder) {
  int64_t step, count[] = {planes, n, n}, start[] = {first_plane, 0, 0}, ghosts[] = {1, 1, 1};
  fluxline_slice slice = {.ndim = 3, .count = count, .start = start, .ghosts = ghosts};
  fluxline_reader *in;
  fluxline_info info;
  fluxline_status status = fluxline_restart_mpi(folder, NULL, MPI_COMM_WORLD, &in);
  if (status == FLUXLINE_NOT_FOUND) return -1;
  check(status);
  check(fluxline_inquire(in, "u", &info));
  if (info.shape[0] != n) check(fluxline_fail(FLUXLINE_INVALID, "the checkpoint has another -n"));
  check(fluxline_step(in, &step, NULL));
  check(fluxline_read(in, "u", FLUXLINE_FLOAT64, &slice, u));
  check(fluxline_read(in, "v", FLUXLINE_FLOAT64, &slice, v));
  check(fluxline_reader_close(in));
  if (rank == 0) printf("restarting from step %lld on %d ranks\n", (long long)step, ranks);
  return step;
}

int main(int argc, char **argv) {
  const char *target = NULL, *folder = NULL;
  int64_t steps = 200, output_every = 10, checkpoint_every = 100;
  int option, threads, stopping = 0;
  struct sigaction on_term = {.sa_handler = note_termination, .sa_flags = SA_RESTART};
  sigaction(SIGTERM, &on_term, NULL);
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  while ((option = getopt(argc, argv, "n:s:o:e:c:k:")) != -1 && option != '?') {
    if (option == 'n') n = atoll(optarg);
    if (option == 's') steps = atoll(optarg);
    if (option == 'o') target = optarg;
    if (option == 'e') output_every = atoll(optarg);
    if (option == 'c') folder = optarg;
    if (option == 'k') checkpoint_every = atoll(optarg);
  }
  if (option == '?' || optind < argc || n < ranks || output_every < 1 || checkpoint_every < 1) {
    if (rank == 0)
      fputs("usage: stencil [-n CELLS] [-s STEPS] [-o TARGET] [-e EVERY] [-c FOLDER] [-k EVERY]\n"
            "CELLS is at least the number of ranks, and EVERY at least 1.\n", stderr);
    MPI_Finalize();
    return EX_USAGE;
  }

  first_plane = n * rank / ranks, planes = n * (rank + 1) / ranks - first_plane;
  u = calloc(AT(planes + 2, 0, 0), sizeof *u), v = calloc(AT(planes + 2, 0, 0), sizeof *v);
  if (!u || !v) check(fluxline_fail(FLUXLINE_INVALID, "out of memory; lower -n"));
  double dt = COURANT / n;
  int64_t step = folder ? restart(folder) : -1;

  fluxline_writer *out = NULL, *checkpoints = NULL;
  if (target) check(fluxline_writer_open_mpi(target, NULL, MPI_COMM_WORLD, &out));
  if (folder) check(fluxline_writer_open_mpi(folder, "keep = 2", MPI_COMM_WORLD, &checkpoints));
  double started = MPI_Wtime(), writing = 0;
  while (step < steps && !stopping) {
    if (++step == 0) {
      begin(dt);
    } else {
      accelerate(dt);
      for (int64_t i = 0; i < AT(planes + 2, 0, 0); i++) u[i] += dt * v[i];
    }
    int mine = terminated;
    MPI_Allreduce(&mine, &stopping, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);

    double before = MPI_Wtime();
    if (out && step % output_every == 0) {
      put_field(out, "u", u);
      check(fluxline_end_step(out, step * dt, step));
    }
    if (checkpoints && (stopping || step == steps || (step > 0 && step % checkpoint_every == 0))) {
      /* A restart will not repeat the output up to here, so that must be safe first. */
      if (out) check(fluxline_flush(out));
      put_field(checkpoints, "u", u);
      put_field(checkpoints, "v", v);
      check(fluxline_end_step(checkpoints, step * dt, step));
    }
    writing += MPI_Wtime() - before;
  }
  if (rank == 0)
    printf("reached step %lld in %.4f s, of which %.4f s in Fluxline\n", (long long)step,
           MPI_Wtime() - started, writing);

  int outcome = stopping ? FLUXLINE_PAUSED : FLUXLINE_FINISHED;
  check(fluxline_close_as(checkpoints, outcome, FLUXLINE_FOREVER));
  check(fluxline_close_as(out, outcome, stopping ? HURRIED_CLOSE : FLUXLINE_FOREVER));
  MPI_Finalize();
  return stopping ? EX_TEMPFAIL : EXIT_SUCCESS;
}
