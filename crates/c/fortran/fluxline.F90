! Fluxline's Fortran module, which docs/c.md explains. Compile only this: it includes the rest.
!
! An array a(nx, ny, nz) is stored as (nz, ny, nx), with no transposing. Here every list of axes is
! in Fortran's order, and indices start at 1.
#include "fluxline_bindings.f90"
#include "fluxline_writing.f90"
#include "fluxline_reading.f90"
#include "fluxline_listing.f90"

module fluxline_for_int8
#define ELEMENT integer(int8)
#define TYPE_CODE FLUXLINE_INT8
#include "fluxline_typed.inc"
end module

module fluxline_for_int16
#define ELEMENT integer(int16)
#define TYPE_CODE FLUXLINE_INT16
#include "fluxline_typed.inc"
end module

module fluxline_for_int32
#define ELEMENT integer(int32)
#define TYPE_CODE FLUXLINE_INT32
#include "fluxline_typed.inc"
end module

module fluxline_for_int64
#define ELEMENT integer(int64)
#define TYPE_CODE FLUXLINE_INT64
#include "fluxline_typed.inc"
end module

module fluxline_for_real32
#define ELEMENT real(real32)
#define TYPE_CODE FLUXLINE_FLOAT32
#include "fluxline_typed.inc"
end module

module fluxline_for_real64
#define ELEMENT real(real64)
#define TYPE_CODE FLUXLINE_FLOAT64
#include "fluxline_typed.inc"
end module

module fluxline_for_complex32
#define ELEMENT complex(real32)
#define TYPE_CODE FLUXLINE_COMPLEX64
#include "fluxline_typed.inc"
end module

module fluxline_for_complex64
#define ELEMENT complex(real64)
#define TYPE_CODE FLUXLINE_COMPLEX128
#include "fluxline_typed.inc"
end module

module fluxline_for_logical8
#define ELEMENT logical(1)
#define TYPE_CODE FLUXLINE_LOGICAL + 1
#include "fluxline_typed.inc"
end module

module fluxline_for_logical16
#define ELEMENT logical(2)
#define TYPE_CODE FLUXLINE_LOGICAL + 2
#include "fluxline_typed.inc"
end module

module fluxline_for_logical32
#define ELEMENT logical(4)
#define TYPE_CODE FLUXLINE_LOGICAL + 4
#include "fluxline_typed.inc"
end module

module fluxline_for_logical64
#define ELEMENT logical(8)
#define TYPE_CODE FLUXLINE_LOGICAL + 8
#include "fluxline_typed.inc"
end module

module fluxline_for_character
#define ELEMENT character(*)
#define TYPE_CODE FLUXLINE_CHARACTER + len(values)
#include "fluxline_typed.inc"
end module

#if defined(__GFC_REAL_16__) || defined(__INTEL_COMPILER)
#define HAS_REAL128
module fluxline_for_real128
#define ELEMENT real(real128)
#define TYPE_CODE FLUXLINE_FLOAT128
#include "fluxline_typed.inc"
end module

module fluxline_for_complex128
#define ELEMENT complex(real128)
#define TYPE_CODE FLUXLINE_COMPLEX256
#include "fluxline_typed.inc"
end module
#endif

#ifdef __GFC_REAL_10__
module fluxline_for_real80
#define ELEMENT real(10)
#define TYPE_CODE FLUXLINE_FLOAT80
#include "fluxline_typed.inc"
end module

module fluxline_for_complex80
#define ELEMENT complex(10)
#define TYPE_CODE FLUXLINE_COMPLEX160
#include "fluxline_typed.inc"
end module
#endif

module fluxline
  use fluxline_bindings, only: fluxline_message, fluxline_stats, FLUXLINE_OK, FLUXLINE_INVALID, &
    FLUXLINE_NOT_FOUND, FLUXLINE_DENIED, FLUXLINE_CONFLICT, FLUXLINE_DAMAGED, &
    FLUXLINE_UNREACHABLE, FLUXLINE_STORAGE, FLUXLINE_SILENCE, FLUXLINE_RUN_FAILED, &
    FLUXLINE_INTERNAL, FLUXLINE_END, FLUXLINE_FINISHED, FLUXLINE_PAUSED, FLUXLINE_FAILED, &
    FLUXLINE_ALL_STEPS, FLUXLINE_LAST_STEP, FLUXLINE_LAUNCH_SIZE, FLUXLINE_BOOL, FLUXLINE_INT8, &
    FLUXLINE_INT16, FLUXLINE_INT32, FLUXLINE_INT64, FLUXLINE_UINT8, FLUXLINE_UINT16, &
    FLUXLINE_UINT32, FLUXLINE_UINT64, FLUXLINE_FLOAT16, FLUXLINE_FLOAT32, FLUXLINE_FLOAT64, &
    FLUXLINE_FLOAT128, FLUXLINE_FLOAT80, FLUXLINE_COMPLEX64, FLUXLINE_COMPLEX128, &
    FLUXLINE_COMPLEX256, FLUXLINE_COMPLEX160, FLUXLINE_TEXT, FLUXLINE_BYTES
  use fluxline_writing
  use fluxline_reading
  use fluxline_listing
  use fluxline_for_int8
  use fluxline_for_int16
  use fluxline_for_int32
  use fluxline_for_int64
  use fluxline_for_real32
  use fluxline_for_real64
  use fluxline_for_complex32
  use fluxline_for_complex64
  use fluxline_for_logical8
  use fluxline_for_logical16
  use fluxline_for_logical32
  use fluxline_for_logical64
  use fluxline_for_character
#ifdef HAS_REAL128
  use fluxline_for_real128
  use fluxline_for_complex128
#endif
#ifdef __GFC_REAL_10__
  use fluxline_for_real80
  use fluxline_for_complex80
#endif
  implicit none
  private :: put_located, put_located_long, set_located_attribute, read_located, &
    read_located_long, read_located_attribute
end module
