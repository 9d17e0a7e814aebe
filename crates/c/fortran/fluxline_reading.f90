! Opening a reader, moving among steps, and reading, but for what depends on an array's type.
module fluxline_reading
  use, intrinsic :: iso_c_binding
  use fluxline_bindings
  implicit none
  private
  public :: fluxline_reader, fluxline_open, fluxline_restart, fluxline_follow, fluxline_next_step, &
    fluxline_select_step, fluxline_step, fluxline_refresh, fluxline_close, read_located, &
    read_located_long, read_located_attribute

  type :: fluxline_reader
    ! The fluxline_reader * of C, for programs in both languages.
    type(c_ptr) :: handle = c_null_ptr
  end type

  interface fluxline_close
    module procedure close_reader
  end interface

  abstract interface
    integer(c_int32_t) function opening(target, options, reader) bind(c)
      import
      character(kind=c_char), intent(in) :: target(*)
      character(kind=c_char), intent(in), optional :: options(*)
      type(c_ptr), intent(out) :: reader
    end function

    integer(c_int32_t) function acting(reader) bind(c)
      import
      type(c_ptr), value :: reader
    end function
  end interface

  procedure(opening), bind(c, name="fluxline_open") :: c_open
  procedure(opening), bind(c, name="fluxline_restart") :: c_restart
  procedure(acting), bind(c, name="fluxline_next_step") :: c_next_step
  procedure(acting), bind(c, name="fluxline_refresh") :: c_refresh
  procedure(acting), bind(c, name="fluxline_reader_close") :: c_close

  interface
    integer(c_int32_t) function c_follow(target, options, start, timeout, reader) &
      bind(c, name="fluxline_follow")
      import
      character(kind=c_char), intent(in) :: target(*)
      character(kind=c_char), intent(in), optional :: options(*)
      integer(c_int64_t), value :: start
      real(c_double), value :: timeout
      type(c_ptr), intent(out) :: reader
    end function

    integer(c_int32_t) function c_select_step(reader, step) bind(c, name="fluxline_select_step")
      import
      type(c_ptr), value :: reader
      integer(c_int64_t), value :: step
    end function

    integer(c_int32_t) function c_step(reader, step, time) bind(c, name="fluxline_step")
      import
      type(c_ptr), value :: reader
      integer(c_int64_t), intent(out), optional :: step
      real(c_double), intent(out), optional :: time
    end function

    integer(c_int32_t) function c_read(reader, name, type, slice, data) &
      bind(c, name="fluxline_read")
      import
      type(c_ptr), value :: reader, data
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int32_t), value :: type
      type(c_slice), intent(in) :: slice
    end function

    integer(c_int32_t) function c_read_attribute(reader, name, attribute, type, count, data) &
      bind(c, name="fluxline_read_attribute")
      import
      type(c_ptr), value :: reader, data
      character(kind=c_char), intent(in), optional :: name(*)
      character(kind=c_char), intent(in) :: attribute(*)
      integer(c_int32_t), value :: type
      integer(c_int64_t), value :: count
    end function
  end interface

contains

  subroutine fluxline_open(reader, target, status, options)
    type(fluxline_reader), intent(out) :: reader
    character(*), intent(in) :: target
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    character(:), allocatable :: c_options
    call to_c(options, c_options)
    status = c_open(trim(target) // c_null_char, c_options, reader%handle)
  end subroutine

  subroutine fluxline_restart(reader, target, status, options)
    type(fluxline_reader), intent(out) :: reader
    character(*), intent(in) :: target
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    character(:), allocatable :: c_options
    call to_c(options, c_options)
    status = c_restart(trim(target) // c_null_char, c_options, reader%handle)
  end subroutine

  subroutine fluxline_follow(reader, target, status, options, start, timeout)
    type(fluxline_reader), intent(out) :: reader
    character(*), intent(in) :: target
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    class(*), intent(in), optional :: start, timeout
    character(:), allocatable :: c_options
    integer(c_int64_t) :: first
    real(c_double) :: seconds
    status = FLUXLINE_OK
    first = 0
    seconds = FLUXLINE_FOREVER
    if (present(start)) call to_integer(start, "start", first, status)
    if (present(timeout)) call to_real(timeout, "timeout", seconds, status)
    call to_c(options, c_options)
    if (status == FLUXLINE_OK) &
      status = c_follow(trim(target) // c_null_char, c_options, first, seconds, reader%handle)
  end subroutine

  subroutine fluxline_next_step(reader, status)
    type(fluxline_reader), intent(in) :: reader
    integer, intent(out) :: status
    status = c_next_step(reader%handle)
  end subroutine

  subroutine fluxline_select_step(reader, step, status)
    type(fluxline_reader), intent(in) :: reader
    class(*), intent(in) :: step
    integer, intent(out) :: status
    integer(c_int64_t) :: number
    status = FLUXLINE_OK
    call to_integer(step, "step", number, status)
    if (status == FLUXLINE_OK) status = c_select_step(reader%handle, number)
  end subroutine

  subroutine fluxline_step(reader, status, step, time)
    type(fluxline_reader), intent(in) :: reader
    integer, intent(out) :: status
    integer(c_int64_t), intent(out), optional :: step
    real(c_double), intent(out), optional :: time
    status = c_step(reader%handle, step, time)
  end subroutine

  subroutine fluxline_refresh(reader, status)
    type(fluxline_reader), intent(in) :: reader
    integer, intent(out) :: status
    status = c_refresh(reader%handle)
  end subroutine

  subroutine close_reader(reader, status)
    type(fluxline_reader), intent(inout) :: reader
    integer, intent(out), optional :: status
    call conclude(c_close(reader%handle), status)
    reader%handle = c_null_ptr
  end subroutine

  ! Sees an array as one of these lengths, which differ from its own only by axes of length 1.
  subroutine regard_as(count, array, status)
    integer(c_int64_t), intent(in) :: count(:)
    type(located), intent(inout) :: array
    integer, intent(inout) :: status
    integer(c_int64_t), allocatable :: lengths(:), strides(:)
    lengths = pack(array%count(:array%ndim), array%count(:array%ndim) /= 1)
    strides = pack(array%strides(:array%ndim), array%count(:array%ndim) /= 1)
    if (size(lengths) == size(pack(count, count /= 1))) then
      if (all(lengths == pack(count, count /= 1))) then
        array%ndim = size(count)
        array%count(:array%ndim) = count
        array%strides(:array%ndim) = unpack(strides, count /= 1, 0_c_int64_t)
        return
      end if
    end if
    status = refuse("count must be the array's shape, but for axes of length 1")
  end subroutine

  subroutine read_located(reader, name, array, status, start, count, every, fill)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    type(located), intent(inout) :: array
    integer, intent(out) :: status
    integer, intent(in), optional :: start(:), count(:), every(:)
    type(located), intent(in) :: fill
    integer(c_int64_t), allocatable :: long_start(:), long_count(:), long_every(:)
    call lengthen(start, long_start)
    call lengthen(count, long_count)
    call lengthen(every, long_every)
    call read_located_long(reader, name, array, status, long_start, long_count, long_every, fill)
  end subroutine

  ! Without a fill, its `data` is null.
  subroutine read_located_long(reader, name, array, status, start, count, every, fill)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    type(located), intent(inout), target :: array
    integer, intent(out) :: status
    integer(c_int64_t), intent(in), optional :: start(:), count(:), every(:)
    type(located), intent(in) :: fill
    integer(c_int64_t), target :: axes(FLUXLINE_MAX_DIMS, 3)
    type(c_slice) :: slice
    integer :: n
    status = FLUXLINE_OK
    if (fill%type /= array%type) status = refuse("a fill must be as long as the text that is read")
    call check_size_known(array, status)
    n = array%ndim
    if (present(start)) n = max(n, min(size(start), FLUXLINE_MAX_DIMS))
    if (present(count)) then
      n = size(count)
      call to_axes(count, "count", n, 0, axes(:, 1), status)
    else
      axes(:n - array%ndim, 1) = 1
      axes(n - array%ndim + 1:n, 1) = array%count(:array%ndim)
    end if
    if (status == FLUXLINE_OK) call regard_as(axes(:n, 1), array, status)
    slice = c_slice(ndim=n, count=c_loc(array%count), strides=c_loc(array%strides), fill=fill%data)
    if (present(start)) then
      call to_axes(start, "start", n, 1, axes(:, 2), status)
      slice%start = c_loc(axes(1, 2))
    end if
    if (present(every)) then
      call to_axes(every, "every", n, 0, axes(:, 3), status)
      slice%every = c_loc(axes(1, 3))
    end if
    if (status /= FLUXLINE_OK) then
      status = refuse('cannot read "' // trim(name) // '": ' // fluxline_message())
      return
    end if
    status = c_read(reader%handle, trim(name) // c_null_char, array%type, slice, array%data)
    call explain_axes(status)
  end subroutine

  ! The array is contiguous. A blank name is the launch's, file's or tree's.
  subroutine read_located_attribute(reader, name, attribute, array, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name, attribute
    type(located), intent(in) :: array
    integer, intent(out) :: status
    character(:), allocatable :: c_name
    if (name /= "") call to_c(name, c_name)
    status = FLUXLINE_OK
    call check_size_known(array, status)
    if (status == FLUXLINE_OK) status = c_read_attribute( &
      reader%handle, c_name, trim(attribute) // c_null_char, array%type, &
      product(array%count(:array%ndim)), array%data)
  end subroutine
end module
