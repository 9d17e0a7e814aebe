! The writer's calls, but for what depends on an array's type.
module fluxline_writing
  use, intrinsic :: iso_c_binding
  use fluxline_bindings
  implicit none
  private
  public :: fluxline_writer, fluxline_writer_open, fluxline_new_launch_name, fluxline_describe, &
    fluxline_end_step, fluxline_flush, fluxline_close, fluxline_get_stats, put_located, &
    put_located_long, set_located_attribute

  type :: fluxline_writer
    ! The fluxline_writer * of C, for programs in both languages.
    type(c_ptr) :: handle = c_null_ptr
  end type

  interface fluxline_close
    module procedure close_writer
  end interface

  interface
    integer(c_int32_t) function c_open(target, options, rank, ranks, launch, writer) &
      bind(c, name="fluxline_writer_open_rank")
      import
      character(kind=c_char), intent(in) :: target(*)
      character(kind=c_char), intent(in), optional :: options(*), launch(*)
      integer(c_int32_t), value :: rank, ranks
      type(c_ptr), intent(out) :: writer
    end function

    integer(c_int32_t) function c_new_launch_name(name) bind(c, name="fluxline_new_launch_name")
      import
      character(kind=c_char), intent(out) :: name(*)
    end function

    integer(c_int32_t) function c_describe(writer, name, dims, units, coords) &
      bind(c, name="fluxline_describe")
      import
      type(c_ptr), value :: writer
      character(kind=c_char), intent(in) :: name(*)
      character(kind=c_char), intent(in), optional :: dims(*), units(*), coords(*)
    end function

    integer(c_int32_t) function c_put(writer, name, type, data, block) bind(c, name="fluxline_put")
      import
      type(c_ptr), value :: writer, data
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int32_t), value :: type
      type(c_block), intent(in) :: block
    end function

    integer(c_int32_t) function c_set_attribute(writer, name, attribute, type, data, block) &
      bind(c, name="fluxline_set_attribute")
      import
      type(c_ptr), value :: writer, data
      character(kind=c_char), intent(in) :: name(*), attribute(*)
      integer(c_int32_t), value :: type
      type(c_block), intent(in) :: block
    end function

    integer(c_int32_t) function c_end_step(writer, time, step) bind(c, name="fluxline_end_step")
      import
      type(c_ptr), value :: writer
      real(c_double), value :: time
      integer(c_int64_t), value :: step
    end function

    integer(c_int32_t) function c_flush(writer) bind(c, name="fluxline_flush")
      import
      type(c_ptr), value :: writer
    end function

    integer(c_int32_t) function c_close(writer, outcome, timeout) bind(c, name="fluxline_close_as")
      import
      type(c_ptr), value :: writer
      integer(c_int32_t), value :: outcome
      real(c_double), value :: timeout
    end function

    integer(c_int32_t) function c_get_stats(writer, stats) bind(c, name="fluxline_get_stats")
      import
      type(c_ptr), value :: writer
      type(fluxline_stats), intent(out) :: stats
    end function
  end interface

contains

  ! Ranks count from 0, as in MPI.
  subroutine fluxline_writer_open(writer, target, status, options, rank, ranks, launch)
    type(fluxline_writer), intent(out) :: writer
    character(*), intent(in) :: target
    integer, intent(out) :: status
    character(*), intent(in), optional :: options, launch
    integer, intent(in), optional :: rank, ranks
    character(:), allocatable :: c_options, c_launch
    integer(c_int32_t) :: which, among
    which = 0
    among = 1
    if (present(rank)) which = rank
    if (present(ranks)) among = ranks
    call to_c(options, c_options)
    call to_c(launch, c_launch)
    status = c_open(trim(target) // c_null_char, c_options, which, among, c_launch, writer%handle)
  end subroutine

  function fluxline_new_launch_name() result(name)
    character(FLUXLINE_LAUNCH_SIZE) :: name
    call conclude(c_new_launch_name(name))
    name(index(name, c_null_char):) = ""
  end function

  subroutine fluxline_describe(writer, name, dims, units, coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    character(:), allocatable :: c_dims, c_units, c_coords
    integer :: last, comma
    if (present(dims)) then
      c_dims = ""
      last = len(dims)
      do
        comma = index(dims(:last), ",", back=.true.)
        c_dims = c_dims // dims(comma + 1:last) // merge(",", c_null_char, comma > 0)
        if (comma == 0) exit
        last = comma - 1
      end do
    end if
    call to_c(units, c_units)
    call to_c(coords, c_coords)
    call conclude(c_describe(writer%handle, trim(name) // c_null_char, c_dims, c_units, c_coords), &
                  status)
  end subroutine

  subroutine put_located(writer, name, array, borrow, shape, start, ghosts, append, static, dims, &
                         units, coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    type(located), intent(inout) :: array
    logical, intent(in) :: borrow
    integer, intent(in), optional :: shape(:), start(:), ghosts(:)
    logical, intent(in), optional :: append, static
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    integer(c_int64_t), allocatable :: long_shape(:), long_start(:)
    call lengthen(shape, long_shape)
    call lengthen(start, long_start)
    call put_located_long(writer, name, array, borrow, long_shape, long_start, ghosts, append, &
                          static, dims, units, coords, status)
  end subroutine

  subroutine put_located_long(writer, name, array, borrow, shape, start, ghosts, append, static, &
                              dims, units, coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    type(located), intent(inout), target :: array
    logical, intent(in) :: borrow
    integer(c_int64_t), intent(in), optional :: shape(:), start(:)
    integer, intent(in), optional :: ghosts(:)
    logical, intent(in), optional :: append, static
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    integer(c_int64_t), target :: axes(FLUXLINE_MAX_DIMS, 3)
    type(c_block) :: block
    integer :: outcome, n
    outcome = FLUXLINE_OK
    n = array%ndim
    block = c_block(ndim=n, count=c_loc(array%count), strides=c_loc(array%strides))
    call check_size_known(array, outcome)
    if (present(shape)) then
      call to_axes(shape, "shape", n, 0, axes(:, 1), outcome)
      block%shape = c_loc(axes(1, 1))
    end if
    if (present(start)) then
      call to_axes(start, "start", n, 1, axes(:, 2), outcome)
      block%start = c_loc(axes(1, 2))
    end if
    if (present(ghosts)) then
      call to_axes(int(ghosts, c_int64_t), "ghosts", n, 0, axes(:, 3), outcome)
      if (outcome == FLUXLINE_OK) array%count(:n) = array%count(:n) - 2 * axes(:n, 3)
      block%ghosts = c_loc(axes(1, 3))
    end if
    if (outcome /= FLUXLINE_OK) outcome = refuse('cannot put "' // trim(name) // '": ' // &
                                                 fluxline_message())
    if (borrow) block%flags = FLUXLINE_BORROW
    if (present(append)) block%flags = block%flags + merge(FLUXLINE_APPEND, 0, append)
    if (present(static)) block%flags = block%flags + merge(FLUXLINE_STATIC, 0, static)
    if (outcome == FLUXLINE_OK .and. (present(dims) .or. present(units) .or. present(coords))) &
      call fluxline_describe(writer, name, dims, units, coords, outcome)
    if (outcome == FLUXLINE_OK) &
      outcome = c_put(writer%handle, trim(name) // c_null_char, array%type, array%data, block)
    call explain_axes(outcome)
    call conclude(outcome, status)
  end subroutine

  subroutine set_located_attribute(writer, name, attribute, array, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name, attribute
    type(located), intent(in), target :: array
    integer, intent(out), optional :: status
    integer :: outcome
    outcome = FLUXLINE_OK
    call check_size_known(array, outcome)
    if (outcome == FLUXLINE_OK) outcome = c_set_attribute( &
      writer%handle, trim(name) // c_null_char, trim(attribute) // c_null_char, array%type, &
      array%data, c_block(ndim=array%ndim, count=c_loc(array%count), strides=c_loc(array%strides)))
    call conclude(outcome, status)
  end subroutine

  subroutine fluxline_end_step(writer, time, step, status)
    type(fluxline_writer), intent(in) :: writer
    class(*), intent(in), optional :: time, step
    integer, intent(out), optional :: status
    integer(c_int64_t), parameter :: next_step = -1, nan_bits = int(z"7FF8000000000000", c_int64_t)
    real(c_double) :: c_time
    integer(c_int64_t) :: c_step
    integer :: outcome
    outcome = FLUXLINE_OK
    c_step = nan_bits
    c_time = transfer(c_step, c_time)
    c_step = next_step
    if (present(time)) call to_real(time, "time", c_time, outcome)
    if (present(step)) call to_integer(step, "step", c_step, outcome)
    if (outcome == FLUXLINE_OK) outcome = c_end_step(writer%handle, c_time, c_step)
    call conclude(outcome, status)
  end subroutine

  subroutine fluxline_flush(writer, status)
    type(fluxline_writer), intent(in) :: writer
    integer, intent(out), optional :: status
    call conclude(c_flush(writer%handle), status)
  end subroutine

  subroutine fluxline_get_stats(writer, stats, status)
    type(fluxline_writer), intent(in) :: writer
    type(fluxline_stats), intent(out) :: stats
    integer, intent(out), optional :: status
    call conclude(c_get_stats(writer%handle, stats), status)
  end subroutine

  subroutine close_writer(writer, status, outcome, timeout)
    type(fluxline_writer), intent(inout) :: writer
    integer, intent(out), optional :: status
    integer, intent(in), optional :: outcome
    class(*), intent(in), optional :: timeout
    real(c_double) :: seconds
    integer :: how, closed
    closed = FLUXLINE_OK
    how = FLUXLINE_FINISHED
    seconds = FLUXLINE_FOREVER
    if (present(outcome)) how = outcome
    if (present(timeout)) call to_real(timeout, "timeout", seconds, closed)
    if (closed == FLUXLINE_OK) closed = c_close(writer%handle, how, seconds)
    if (closed == FLUXLINE_OK) writer%handle = c_null_ptr
    call conclude(closed, status)
  end subroutine
end module
