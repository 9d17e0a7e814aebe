/* Opening writers and restarts on an MPI communicator.
 *
 * These are compiled into your program, with your MPI: the library links none. Both are
 * collective, and succeed or fail on all ranks alike. No other call of Fluxline's communicates.
 */
#ifndef FLUXLINE_MPI_H
#define FLUXLINE_MPI_H

#include <mpi.h>
#include <stdio.h>

#include "fluxline.h"

/* MPI would end the program on the first of these, and could wait for ever on the second. */
static inline fluxline_status fluxline_check_comm(MPI_Comm comm) {
  int is_inter = 0;
  if (comm == MPI_COMM_NULL)
    return fluxline_fail(FLUXLINE_INVALID, "the communicator is MPI_COMM_NULL; "
                                           "make this call only on the ranks that belong to it");
  MPI_Comm_test_inter(comm, &is_inter);
  if (is_inter)
    return fluxline_fail(FLUXLINE_INVALID, "the communicator joins two groups; give one group's "
                                           "own, or that of MPI_Intercomm_merge");
  return FLUXLINE_OK;
}

/* Gives every rank the gravest of their statuses, and its message. */
static inline fluxline_status fluxline_agree(MPI_Comm comm, fluxline_status status) {
  /* Finding nothing to restart from must not hide another rank's error. */
  int mine[2] = {status == FLUXLINE_OK ? 0 : status == FLUXLINE_NOT_FOUND ? 1 : 2, 0}, worst[2];
  int agreed = status;
  char message[2048];
  MPI_Comm_rank(comm, &mine[1]);
  MPI_Allreduce(mine, worst, 1, MPI_2INT, MPI_MAXLOC, comm);
  if (worst[0] == 0) return FLUXLINE_OK;
  snprintf(message, sizeof message, "rank %d: %s", mine[1], fluxline_message());
  MPI_Bcast(&agreed, 1, MPI_INT, worst[1], comm);
  MPI_Bcast(message, sizeof message, MPI_CHAR, worst[1], comm);
  return fluxline_fail(agreed, message);
}

/* fluxline_writer_open for all the ranks of a communicator. */
static inline fluxline_status fluxline_writer_open_mpi(const char *target, const char *options,
                                                       MPI_Comm comm, fluxline_writer **writer) {
  char launch[FLUXLINE_LAUNCH_SIZE] = "";
  int rank, ranks;
  fluxline_status status = fluxline_check_comm(comm);
  if (writer) *writer = NULL;
  if (status != FLUXLINE_OK) return status;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  if (rank == 0) fluxline_new_launch_name(launch);
  MPI_Bcast(launch, sizeof launch, MPI_CHAR, 0, comm);
  status = fluxline_writer_open_rank(target, options, rank, ranks, launch, writer);
  status = fluxline_agree(comm, status);
  if (status != FLUXLINE_OK && writer) {
    fluxline_close_as(*writer, FLUXLINE_FAILED, 2);
    *writer = NULL;
  }
  return status;
}

/* fluxline_restart for all the ranks of a communicator, which get the same step. */
static inline fluxline_status fluxline_restart_mpi(const char *target, const char *options,
                                                   MPI_Comm comm, fluxline_reader **reader) {
  int64_t step = 0;
  int found;
  fluxline_status status = fluxline_check_comm(comm);
  if (reader) *reader = NULL;
  if (status != FLUXLINE_OK) return status;
  status = fluxline_restart(target, options, reader);
  found = status == FLUXLINE_OK;
  if (found) fluxline_step(*reader, &step, NULL);
  /* Rank 0 decides: a node whose file system shows it less must fail, and not start afresh. */
  step = found ? step : -1;
  MPI_Bcast(&step, 1, MPI_INT64_T, 0, comm);
  if (found && step >= 0) status = fluxline_select_step(*reader, step);
  if (step >= 0 ? status == FLUXLINE_NOT_FOUND : found) {
    status = fluxline_fail(FLUXLINE_CONFLICT, "this rank and rank 0 see different checkpoints; "
                                              "restart from a folder that all nodes share");
  }
  status = fluxline_agree(comm, status);
  if (status != FLUXLINE_OK && reader) {
    fluxline_reader_close(*reader);
    *reader = NULL;
  }
  return status;
}

#endif
