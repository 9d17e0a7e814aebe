/* Times one way to write or read checkpoints from C, for checkpoint.py, and prints seconds as JSON.
 *
 *   checkpoint stall|synced|small|read copy|fluxline|borrowed|adios FOLDER [ADIOS_PARAMETERS] */
#define _GNU_SOURCE
#include <adios2_c.h>
#include <fcntl.h>
#include <fluxline.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(truth) \
  if (!(truth)) fprintf(stderr, "line %d failed: %s\n", __LINE__, fluxline_message()), exit(1)

enum { MOST = 1000, CHECKPOINTS = 4, SMALL_STEPS = 200 };
static enum { COPY, FLUXLINE, BORROWED, ADIOS } way;
static int arrays = 151, side = 56, cells;
static char names[MOST][16];
static double *data[MOST], *copies[MOST];
static fluxline_writer *out;
static adios2_io *io;
static adios2_engine *engine;
static adios2_variable *variables[MOST];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double value(int step, int array, int cell) { return step + array + 1e-6 * cell; }

static void compute(int step) {
  for (int i = 0; i < arrays; i++)
    for (int cell = 0; cell < cells; cell++) data[i][cell] = value(step, i, cell);
}

static void open_output(const char *folder) {
  size_t shape[] = {side, side, side}, start[] = {0, 0, 0};
  if (way == FLUXLINE || way == BORROWED) REQUIRE(!fluxline_writer_open(folder, NULL, &out));
  if (way != ADIOS) return;
  for (int i = 0; i < arrays; i++)
    variables[i] = adios2_define_variable(io, names[i], adios2_type_double, 3, shape, start, shape,
                                          adios2_constant_dims_true);
  REQUIRE((engine = adios2_open(io, folder, adios2_mode_write)));
}

static void put_all(adios2_mode mode) {
  int64_t count[] = {side, side, side};
  fluxline_block block = {.ndim = 3, .count = count};
  if (way == BORROWED) block.flags = FLUXLINE_BORROW;
  adios2_step_status begun;
  if (way == ADIOS) REQUIRE(!adios2_begin_step(engine, adios2_step_mode_append, -1, &begun));
  for (int i = 0; i < arrays; i++) {
    if (way == COPY) memcpy(copies[i], data[i], cells * sizeof(double));
    if (way == ADIOS) REQUIRE(!adios2_put(engine, variables[i], data[i], mode));
    if (out) REQUIRE(!fluxline_put(out, names[i], FLUXLINE_FLOAT64, data[i], &block));
  }
}

static void end_step(void) {
  if (way == ADIOS) REQUIRE(!adios2_end_step(engine));
  if (out) REQUIRE(!fluxline_end_step(out, 0, FLUXLINE_NEXT_STEP));
}

static int sync_file(const char *path, const struct stat *, int) {
  int file = open(path, O_RDONLY);
  return file < 0 || fsync(file) || close(file);
}

static void make_safe(const char *folder) {
  if (way == ADIOS) REQUIRE(!ftw(folder, sync_file, 4));
  if (out) REQUIRE(!fluxline_flush(out));
}

static void write_checkpoints(const char *folder, int until_synced) {
  for (int step = 0; step < CHECKPOINTS; step++) {
    /* Time for writers that work in the background, as a simulation's steps would give them. */
    if (way != COPY && !until_synced) usleep(400000), make_safe(folder);
    compute(step);
    double begun = now();
    put_all(adios2_mode_deferred);
    end_step();
    if (until_synced) make_safe(folder);
    printf("%s%g", step ? ", " : "[", now() - begun);
  }
  puts("]");
}

static void write_small(void) {
  double putting = 0, begun = now();
  for (int step = 0; step < SMALL_STEPS; step++) {
    double before = now();
    put_all(adios2_mode_sync);
    putting += now() - before;
    end_step();
  }
  printf("[%g, %g]\n", putting / SMALL_STEPS / arrays, (now() - begun) / SMALL_STEPS / arrays);
}

static void restart(const char *folder) {
  double begun = now();
  if (way == ADIOS) {
    REQUIRE((engine = adios2_open(io, folder, adios2_mode_readRandomAccess)));
    for (int i = 0; i < arrays; i++) {
      adios2_variable *variable = adios2_inquire_variable(io, names[i]);
      REQUIRE(!adios2_set_step_selection(variable, CHECKPOINTS - 1, 1));
      REQUIRE(!adios2_get(engine, variable, data[i], adios2_mode_deferred));
    }
    REQUIRE(!adios2_perform_gets(engine));
  } else {
    fluxline_reader *in;
    fluxline_slice all = {.ndim = 3, .count = (int64_t[]){side, side, side}};
    REQUIRE(!fluxline_restart(folder, NULL, &in));
    for (int i = 0; i < arrays; i++)
      REQUIRE(!fluxline_read(in, names[i], FLUXLINE_FLOAT64, &all, data[i]));
  }
  printf("[%g]\n", now() - begun);
  for (int i = 0; i < arrays; i++)
    for (int cell = 0; cell < cells; cell++)
      REQUIRE(data[i][cell] == value(CHECKPOINTS - 1, i, cell));
}

int main(int count, char **arguments) {
  const char *job = arguments[1], *folder = arguments[3];
  const char *ways[] = {"copy", "fluxline", "borrowed", "adios"};
  while (strcmp(ways[way], arguments[2])) way++;
  if (!strcmp(job, "small")) arrays = MOST, side = 2;
  cells = side * side * side;
  for (int i = 0; i < arrays; i++) {
    snprintf(names[i], sizeof names[i], "field%d", i);
    data[i] = malloc(cells * sizeof(double)), copies[i] = malloc(cells * sizeof(double));
  }
  compute(-1);
  if (way == ADIOS) {
    io = adios2_declare_io(adios2_init_serial(), "checkpoints");
    REQUIRE(!adios2_set_engine(io, "BP5"));
    if (count > 4) REQUIRE(!adios2_set_parameters(io, arguments[4]));
  }
  if (!strcmp(job, "read")) {
    restart(folder);
  } else {
    open_output(folder);
    if (!strcmp(job, "small")) write_small();
    else write_checkpoints(folder, !strcmp(job, "synced"));
  }
  if (engine) REQUIRE(!adios2_close(engine));
  REQUIRE(!fluxline_close(out));
}
