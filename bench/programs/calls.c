/* `calls FOLDER EDGE VARIABLES` times put and read on several layouts, beside plain loops.
 * Each line is a case, and then the seconds of a put, its loop, a read and its loop. */
#include <fluxline.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 4 };
static const char *folder;
static fluxline_writer *out;
static fluxline_reader *in;
static char target[4096];

static void check(fluxline_status status) {
  if (status != FLUXLINE_OK) fprintf(stderr, "%s\n", fluxline_message()), exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void open_run(int number) {
  snprintf(target, sizeof target, "%s/%d", folder, number);
  check(fluxline_writer_open(target, "buffer = '2 GB', keep = 1", &out));
}

static void land_step(void) {
  check(fluxline_end_step(out, NAN, FLUXLINE_NEXT_STEP));
  check(fluxline_flush(out));
}

/* Prints the shortest of some rounds. `after` is not timed. */
#define TIME(work, after)                          \
  do {                                             \
    double best = INFINITY;                        \
    for (int round = 0; round < ROUNDS; round++) { \
      double begun = now();                        \
      work;                                        \
      __asm__ volatile("" ::: "memory");           \
      best = fmin(best, now() - begun);            \
      after;                                       \
    }                                              \
    printf("\t%g", best);                          \
  } while (0)

#define CASE(name, put, gather, read, scatter) \
  printf("%s", name);                          \
  open_run(__LINE__);                          \
  TIME(put, land_step());                      \
  check(fluxline_close(out));                  \
  TIME(gather, );                              \
  check(fluxline_restart(target, NULL, &in));  \
  TIME(read, );                                \
  check(fluxline_reader_close(in));            \
  TIME(scatter, );                             \
  puts("")

#define EACH(i, count) for (int64_t i = 0; i < (count); i++)
#define PUT(type, ...) check(fluxline_put(out, "x", type, field, &(fluxline_block){__VA_ARGS__}))
#define READ(type, ...) check(fluxline_read(in, "x", type, &(fluxline_slice){__VA_ARGS__}, field))

/* They are not static, so that no loop on them can be left out. */
double *field, *copy;

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  folder = argv[1];
  int64_t n = atoi(argv[2]), variables = atoi(argv[3]), cells = n * n * n, m = n - 2;
  int64_t cube[] = {n, n, n}, inner[] = {m, m, m}, ghosts[] = {1, 1, 1};
  int64_t turned[] = {8, 8 * n, 8 * n * n}, ions = cells / 6, ion = 48, eight = 8;
  field = calloc(cells + 8 * variables, 8), copy = calloc(cells + 8 * variables, 8);
  char(*names)[24] = malloc(24 * variables);
  EACH(i, cells) field[i] = copy[i] = i % 30011;
  EACH(i, variables) sprintf(names[i], "v%d", (int)i);
  const fluxline_type f64 = FLUXLINE_FLOAT64;

  CASE("whole", PUT(f64, 3, cube), memcpy(copy, field, 8 * cells), READ(f64, 3, cube),
       memcpy(field, copy, 8 * cells));
#define INSIDE field + ((k + 1) * n + j + 1) * n + 1
  CASE("inside ghost cells", PUT(f64, 3, inner, .ghosts = ghosts),
       EACH(k, m) EACH(j, m) memcpy(copy + (k * m + j) * m, INSIDE, 8 * m),
       READ(f64, 3, inner, .ghosts = ghosts),
       EACH(k, m) EACH(j, m) memcpy(INSIDE, copy + (k * m + j) * m, 8 * m));
  CASE("one member of six", PUT(f64, 1, &ions, .strides = &ion),
       EACH(i, ions) copy[i] = field[6 * i], READ(f64, 1, &ions, .strides = &ion),
       EACH(i, ions) field[6 * i] = copy[i]);
#define ALL EACH(k, n) EACH(j, n) EACH(i, n)
  CASE("axes reversed", PUT(f64, 3, cube, .strides = turned),
       ALL copy[(k * n + j) * n + i] = field[(i * n + j) * n + k],
       READ(f64, 3, cube, .strides = turned),
       ALL field[(i * n + j) * n + k] = copy[(k * n + j) * n + i]);
  CASE("many variables of 64 bytes",
       EACH(i, variables) check(fluxline_put(out, names[i], f64, field + 8 * i,
                                             &(fluxline_block){1, &eight})),
       EACH(i, variables) memcpy(copy + 8 * i, field + 8 * i, 64),
       EACH(i, variables) check(fluxline_read(in, names[i], f64, &(fluxline_slice){1, &eight},
                                              field + 8 * i)),
       EACH(i, variables) memcpy(field + 8 * i, copy + 8 * i, 64));
  CASE("double, read as float", PUT(f64, 3, cube), memcpy(copy, field, 8 * cells),
       READ(FLUXLINE_FLOAT32, 3, cube), EACH(i, cells)((float *)field)[i] = copy[i]);
  CASE("int16, read as double", PUT(FLUXLINE_INT16, 3, cube), memcpy(copy, field, 2 * cells),
       READ(f64, 3, cube), EACH(i, cells) field[i] = ((int16_t *)copy)[i]);
  EACH(i, cells)((int32_t *)field)[i] = i;
  CASE("int32, read as int64", PUT(FLUXLINE_INT32, 3, cube), memcpy(copy, field, 4 * cells),
       READ(FLUXLINE_INT64, 3, cube), EACH(i, cells)((int64_t *)field)[i] = ((int32_t *)copy)[i]);
}
