/* What simulations do to a library: `host SCENARIO TARGET`. A failed check exits with status 9. */
#define _GNU_SOURCE
#include <fenv.h>
#include <fluxline.h>
#include <hdf5.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(truth) \
  if (!(truth)) fprintf(stderr, "line %d: %s\n", __LINE__, fluxline_message()), _exit(9)
#define OK(call) REQUIRE((call) == FLUXLINE_OK)

static const char *target;
static fluxline_writer *out;
static atomic_int done;

static void step(fluxline_writer *writer, double value) {
  OK(fluxline_put(writer, "x", FLUXLINE_FLOAT64, &value, NULL));
  OK(fluxline_end_step(writer, NAN, FLUXLINE_NEXT_STEP));
}

static void threads(void) {
  for (int n = 0; n < 3; n++) {
#pragma omp parallel for num_threads(4) schedule(dynamic)
    for (int64_t row = 0; row < 200; row++) {
      int32_t values[100];
      for (int i = 0; i < 100; i++) values[i] = (n * 200 + row) * 100 + i;
      fluxline_block block = {.ndim = 2, .count = (int64_t[]){1, 100},
                              .shape = (int64_t[]){200, 100}, .start = (int64_t[]){row, 0}};
      OK(fluxline_describe(out, "rows", "row, column", NULL, NULL));
      OK(fluxline_put(out, "rows", FLUXLINE_INT32, values, &block));
      char wrong[20];
      snprintf(wrong, sizeof wrong, "row%d.", (int)row);
      REQUIRE(fluxline_put(out, wrong, 0, values, NULL) && strstr(fluxline_message(), wrong));
    }
    OK(fluxline_end_step(out, n, n));
  }
}

static void *keep_calling(void *unused) {
  fluxline_stats stats;
  while (!done) OK(fluxline_get_stats(out, &stats));
  return unused;
}

/* Each fork is likely to come while another thread holds the writer. */
static void forks(void) {
  pthread_t other;
  pthread_create(&other, NULL, keep_calling, NULL);
  for (int n = 0; n < 4; n++) {
    step(out, n);
    if (fork() == 0) {
      char own[4096];
      fluxline_writer *child;
      REQUIRE(fluxline_flush(out) == FLUXLINE_INVALID && strstr(fluxline_message(), "fork"));
      if (n % 2) OK(fluxline_close(out));
      snprintf(own, sizeof own, "%s-child-%d", target, n);
      OK(fluxline_writer_open(own, NULL, &child));
      step(child, -n);
      exit(0);
    }
    int status;
    REQUIRE(wait(&status) > 0 && status == 0);
  }
  done = 1;
  pthread_join(other, NULL);
}

static void own_hdf5(void) {
  hid_t file = H5Fcreate("own.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
  hid_t data = H5Dcreate2(file, "x", H5T_NATIVE_DOUBLE, H5Screate(H5S_SCALAR), H5P_DEFAULT,
                          H5P_DEFAULT, H5P_DEFAULT);
  double value = 42;
  step(out, 0);
  OK(fluxline_close(out));
  REQUIRE(H5Dwrite(data, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, &value) >= 0);
  OK(fluxline_writer_open(target, NULL, &out));
  REQUIRE(H5close() >= 0);
  OK(fluxline_put(out, "x", FLUXLINE_FLOAT64, &value, NULL));
  OK(fluxline_end_step(out, NAN, 1));
}

static void ignore(int signal) { (void)signal; }

/* A signal that the program blocks must wait for it, and one that interrupts must do no harm. */
static void signals(void) {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  sigprocmask(SIG_BLOCK, &term, NULL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  kill(getpid(), SIGTERM);
  for (int n = 0; n < 4; n++) {
    step(out, n);
    OK(fluxline_flush(out));
  }
  int taken;
  REQUIRE(sigwait(&term, &taken) == 0 && taken == SIGTERM);
}

static void traps(void) {
  static double values[50000] = {NAN, 1e300, 1e-310, INFINITY};
  int64_t count = 50000;
  int32_t whole;
  fluxline_reader *in;
  fluxline_block all = {.ndim = 1, .count = &count};
  OK(fluxline_put(out, "x", FLUXLINE_FLOAT64, values, &all));
  OK(fluxline_end_step(out, NAN, 0));
  OK(fluxline_close(out));
  out = NULL;
  OK(fluxline_restart(target, NULL, &in));
  fluxline_slice first = {.ndim = 1, .count = (int64_t[]){1}, .start = (int64_t[]){0}};
  REQUIRE(fluxline_read(in, "x", FLUXLINE_INT32, &first, &whole) == FLUXLINE_INVALID);
  REQUIRE(fegetexcept() == (FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO));
}

/* As under -ffast-math, or Intel's compilers by default. */
static void flushing_to_zero(void) {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
  uint32_t smallest_float = 1;
  double widened;
  fluxline_reader *in;
  OK(fluxline_put(out, "x", FLUXLINE_FLOAT32, &smallest_float, NULL));
  OK(fluxline_end_step(out, NAN, 0));
  OK(fluxline_flush(out));
  OK(fluxline_restart(target, NULL, &in));
  OK(fluxline_read(in, "x", FLUXLINE_FLOAT64, NULL, &widened));
  REQUIRE(widened == 0x1p-149);
}

/* The test ends the hub when it has read a line, and then writes one. */
static void lost_hub(void) {
  fluxline_reader *in;
  step(out, 0);
  OK(fluxline_flush(out));
  OK(fluxline_open(target, NULL, &in));
  puts("connected"), fflush(stdout), getchar();
  for (int n = 1; n < 4; n++) {
    REQUIRE(fluxline_refresh(in) == FLUXLINE_UNREACHABLE);
    step(out, n);
  }
  OK(fluxline_reader_close(in));
  OK(fluxline_close_as(out, FLUXLINE_FINISHED, 0));
  out = NULL;
}

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  const char *scenario = arguments[1];
  target = arguments[2];
  if (!strcmp(scenario, "traps")) feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
  OK(fluxline_writer_open(target, NULL, &out));
  if (!strncmp(scenario, "exit", 4)) {
    for (int n = 0; n < 4; n++) step(out, n);
    OK(fluxline_put(out, "x", FLUXLINE_INT32, &count, NULL));
    exit(atoi(scenario + 4));
  }
  if (!strcmp(scenario, "threads")) threads();
  if (!strcmp(scenario, "forks")) forks();
  if (!strcmp(scenario, "hdf5")) own_hdf5();
  if (!strcmp(scenario, "signals")) signals();
  if (!strcmp(scenario, "traps")) traps();
  if (!strcmp(scenario, "flushing")) flushing_to_zero();
  if (!strcmp(scenario, "lost-hub")) lost_hub();
  OK(fluxline_close(out));
}
