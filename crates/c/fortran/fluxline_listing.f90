! What a reader tells of steps, variables, attributes, blocks and times, in Fortran's order of axes.
module fluxline_listing
  use, intrinsic :: iso_c_binding
  use fluxline_bindings
  use fluxline_reading, only: fluxline_reader
  implicit none
  private
  public :: fluxline_name, fluxline_info, fluxline_summary, fluxline_steps, fluxline_variables, &
    fluxline_attributes, fluxline_inquire, fluxline_inquire_attribute, fluxline_blocks, &
    fluxline_read_times, fluxline_find_times

  type :: fluxline_name
    character(:), allocatable :: text
  end type

  type :: fluxline_info
    integer :: type = 0
    integer(c_int64_t), allocatable :: shape(:)
    type(fluxline_name), allocatable :: dims(:)
    character(:), allocatable :: units, coords, time_units
    ! 0 if no axis has times.
    integer :: time_axis = 0
    ! The longest that its text can be.
    integer :: length = 0
    logical :: is_static = .false.
  end type

  type :: fluxline_summary
    integer :: rank
    integer(c_int64_t), allocatable :: start(:), count(:)
    real(c_double) :: min, max
    integer(c_int64_t) :: nans
  end type

  abstract interface
    integer(c_int32_t) function listing(reader, name, count, list) bind(c)
      import
      type(c_ptr), value :: reader
      character(kind=c_char), intent(in), optional :: name(*)
      integer(c_int64_t), intent(out) :: count
      type(c_ptr), intent(out) :: list
    end function
  end interface

  procedure(listing), bind(c, name="fluxline_attributes") :: c_attributes
  procedure(listing), bind(c, name="fluxline_blocks") :: c_blocks

  interface
    integer(c_int32_t) function c_steps(reader, count, steps, times) bind(c, name="fluxline_steps")
      import
      type(c_ptr), value :: reader
      integer(c_int64_t), intent(out) :: count
      type(c_ptr), intent(out) :: steps, times
    end function

    integer(c_int32_t) function c_variables(reader, count, names) bind(c, name="fluxline_variables")
      import
      type(c_ptr), value :: reader
      integer(c_int64_t), intent(out) :: count
      type(c_ptr), intent(out) :: names
    end function

    integer(c_int32_t) function c_inquire(reader, name, info) bind(c, name="fluxline_inquire")
      import
      type(c_ptr), value :: reader
      character(kind=c_char), intent(in) :: name(*)
      type(c_info), intent(out) :: info
    end function

    integer(c_int32_t) function c_inquire_attribute(reader, name, attribute, info) &
      bind(c, name="fluxline_inquire_attribute")
      import
      type(c_ptr), value :: reader
      character(kind=c_char), intent(in), optional :: name(*)
      character(kind=c_char), intent(in) :: attribute(*)
      type(c_info), intent(out) :: info
    end function

    integer(c_int32_t) function c_read_times(reader, name, start, count, times) &
      bind(c, name="fluxline_read_times")
      import
      type(c_ptr), value :: reader
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int64_t), value :: start, count
      real(c_double), intent(out) :: times(*)
    end function

    integer(c_int32_t) function c_find_times(reader, name, from, to, start, count) &
      bind(c, name="fluxline_find_times")
      import
      type(c_ptr), value :: reader
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), value :: from, to
      integer(c_int64_t), intent(inout) :: start, count
    end function
  end interface

contains

  subroutine fluxline_steps(reader, steps, status, times)
    type(fluxline_reader), intent(in) :: reader
    integer(c_int64_t), allocatable, intent(out) :: steps(:)
    integer, intent(out) :: status
    real(c_double), allocatable, intent(out), optional :: times(:)
    integer(c_int64_t), pointer :: numbers(:)
    real(c_double), pointer :: reals(:)
    integer(c_int64_t) :: count
    type(c_ptr) :: at_steps, at_times
    status = c_steps(reader%handle, count, at_steps, at_times)
    if (status /= FLUXLINE_OK) return
    call c_f_pointer(at_steps, numbers, [count])
    call c_f_pointer(at_times, reals, [count])
    steps = numbers
    if (present(times)) times = reals
  end subroutine

  subroutine to_names(texts, names)
    type(c_ptr), intent(in) :: texts(:)
    type(fluxline_name), allocatable, intent(out) :: names(:)
    integer :: i
    allocate (names(size(texts)))
    do i = 1, size(texts)
      call from_c(texts(i), names(i)%text)
    end do
  end subroutine

  subroutine fluxline_variables(reader, names, status)
    type(fluxline_reader), intent(in) :: reader
    type(fluxline_name), allocatable, intent(out) :: names(:)
    integer, intent(out) :: status
    type(c_ptr), pointer :: texts(:)
    integer(c_int64_t) :: count
    type(c_ptr) :: list
    status = c_variables(reader%handle, count, list)
    if (status /= FLUXLINE_OK) return
    call c_f_pointer(list, texts, [count])
    call to_names(texts, names)
  end subroutine

  ! A blank name is the launch's, file's or tree's.
  subroutine fluxline_attributes(reader, name, names, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    type(fluxline_name), allocatable, intent(out) :: names(:)
    integer, intent(out) :: status
    character(:), allocatable :: c_name
    type(c_ptr), pointer :: texts(:)
    integer(c_int64_t) :: count
    type(c_ptr) :: list
    if (name /= "") call to_c(name, c_name)
    status = c_attributes(reader%handle, c_name, count, list)
    if (status /= FLUXLINE_OK) return
    call c_f_pointer(list, texts, [count])
    call to_names(texts, names)
  end subroutine

  subroutine to_info(found, info)
    type(c_info), intent(in) :: found
    type(fluxline_info), intent(out) :: info
    info%type = found%type
    if (found%type > FLUXLINE_TEXT) then
      info%type = merge(FLUXLINE_BYTES, FLUXLINE_TEXT, found%type > FLUXLINE_BYTES)
      info%length = found%type - info%type - merge(1, 0, info%type == FLUXLINE_TEXT)
    end if
    info%shape = found%shape(found%ndim:1:-1)
    call to_names(found%dims(found%ndim:1:-1), info%dims)
    call from_c(found%units, info%units)
    call from_c(found%coords, info%coords)
    call from_c(found%time_units, info%time_units)
    if (found%time_axis >= 0) info%time_axis = found%ndim - found%time_axis
    info%is_static = found%is_static
  end subroutine

  subroutine fluxline_inquire(reader, name, info, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    type(fluxline_info), intent(out) :: info
    integer, intent(out) :: status
    type(c_info) :: found
    status = c_inquire(reader%handle, trim(name) // c_null_char, found)
    if (status == FLUXLINE_OK) call to_info(found, info)
  end subroutine

  subroutine fluxline_inquire_attribute(reader, name, attribute, info, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name, attribute
    type(fluxline_info), intent(out) :: info
    integer, intent(out) :: status
    character(:), allocatable :: c_name
    type(c_info) :: found
    if (name /= "") call to_c(name, c_name)
    status = c_inquire_attribute(reader%handle, c_name, trim(attribute) // c_null_char, found)
    if (status == FLUXLINE_OK) call to_info(found, info)
  end subroutine

  subroutine fluxline_blocks(reader, name, blocks, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    type(fluxline_summary), allocatable, intent(out) :: blocks(:)
    integer, intent(out) :: status
    type(c_summary), pointer :: found(:)
    integer(c_int64_t) :: count, i
    type(c_ptr) :: list
    status = c_blocks(reader%handle, trim(name) // c_null_char, count, list)
    if (status /= FLUXLINE_OK) return
    call c_f_pointer(list, found, [count])
    allocate (blocks(count))
    do i = 1, count
      blocks(i)%rank = found(i)%rank
      blocks(i)%start = found(i)%start(found(i)%ndim:1:-1) + 1
      blocks(i)%count = found(i)%count(found(i)%ndim:1:-1)
      blocks(i)%min = found(i)%min
      blocks(i)%max = found(i)%max
      blocks(i)%nans = found(i)%nans
    end do
  end subroutine

  subroutine fluxline_read_times(reader, name, times, status, start)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    real(c_double), intent(out) :: times(:)
    integer, intent(out) :: status
    class(*), intent(in), optional :: start
    integer(c_int64_t) :: first
    status = FLUXLINE_OK
    first = 1
    if (present(start)) call to_integer(start, "start", first, status)
    if (status == FLUXLINE_OK .and. first < 1) status = refuse("start counts from 1")
    if (status == FLUXLINE_OK) status = c_read_times(reader%handle, trim(name) // c_null_char, &
                                                     first - 1, size(times, kind=c_int64_t), times)
  end subroutine

  subroutine fluxline_find_times(reader, name, from, to, start, count, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    real(c_double), intent(in) :: from, to
    integer(c_int64_t), intent(out) :: start, count
    integer, intent(out) :: status
    start = 0
    count = 0
    status = c_find_times(reader%handle, trim(name) // c_null_char, from, to, start, count)
    start = start + 1
  end subroutine
end module
