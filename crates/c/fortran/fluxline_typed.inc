! The calls that take an array, for one type. fluxline.F90 includes this in a module for each,
! having defined ELEMENT and TYPE_CODE.
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env
  use fluxline_bindings
  use fluxline_reading
  use fluxline_writing
  implicit none
  private
  public :: fluxline_put, fluxline_lend, fluxline_set_attribute, fluxline_read, &
    fluxline_read_attribute

  interface fluxline_put
    module procedure put, put_long
  end interface
  interface fluxline_lend
    module procedure lend, lend_long
  end interface
  interface fluxline_set_attribute
    module procedure set_attribute
  end interface
  interface fluxline_read
    module procedure read_values, read_values_long
  end interface
  interface fluxline_read_attribute
    module procedure read_attribute
  end interface

contains

  ! Strides come from the addresses of neighbouring elements. The alternative, a C descriptor, is
  ! laid out differently by each compiler.
  subroutine locate(values, array)
    ELEMENT, intent(in), target :: values(..)
    type(located), intent(out) :: array
    character, target, save :: blank = " "
    integer :: axis, i(15), n
    type(c_ptr) :: at
    n = rank(values)
    array%type = TYPE_CODE
    array%ndim = n
    array%data = c_loc(blank)
    array%strides(:n) = 0
    do axis = 1, n
      array%count(n + 1 - axis) = size(values, axis, c_int64_t)
    end do
    if (array%type == FLUXLINE_CHARACTER) then
      array%type = FLUXLINE_CHARACTER + 1
      return
    end if
    if (any(array%count(:n) < 1)) return
    do axis = 0, n
      i = 0
      if (axis > 0) then
        if (array%count(n + 1 - axis) == 1) cycle
        i(axis) = 1
      end if
      ! Lower bounds should be 1, but in gfortran those of a temporary are not.
      select rank (values)
      rank (0)
        at = c_loc(values)
      rank (1)
        i(:1) = i(:1) + lbound(values)
        at = c_loc(values(i(1)))
      rank (2)
        i(:2) = i(:2) + lbound(values)
        at = c_loc(values(i(1), i(2)))
      rank (3)
        i(:3) = i(:3) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3)))
      rank (4)
        i(:4) = i(:4) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4)))
      rank (5)
        i(:5) = i(:5) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5)))
      rank (6)
        i(:6) = i(:6) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6)))
      rank (7)
        i(:7) = i(:7) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7)))
      rank (8)
        i(:8) = i(:8) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8)))
      rank (9)
        i(:9) = i(:9) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9)))
      rank (10)
        i(:10) = i(:10) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9), i(10)))
      rank (11)
        i(:11) = i(:11) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9), i(10), i(11)))
      rank (12)
        i(:12) = i(:12) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9), i(10), i(11), i(12)))
      rank (13)
        i(:13) = i(:13) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9), i(10), i(11), i(12), i(13)))
      rank (14)
        i(:14) = i(:14) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9), i(10), i(11), i(12), i(13), i(14)))
      rank (15)
        i(:15) = i(:15) + lbound(values)
        at = c_loc(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7), &
                          i(8), i(9), i(10), i(11), i(12), i(13), i(14), i(15)))
      rank default
        return
      end select
      if (axis == 0) then
        array%data = at
      else
        array%strides(n + 1 - axis) = transfer(at, 0_c_intptr_t) &
                                      - transfer(array%data, 0_c_intptr_t)
      end if
    end do
  end subroutine

  ! Indices come in two kinds. They are not class(*), which gfortran 12 passes wrongly for `axes%n`.
  subroutine put(writer, name, values, shape, start, ghosts, append, static, dims, units, &
                 coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    ELEMENT, intent(in), target :: values(..)
    integer, intent(in), optional :: shape(:), start(:), ghosts(:)
    logical, intent(in), optional :: append, static
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    type(located) :: array
    call locate(values, array)
    call put_located(writer, name, array, .false., shape, start, ghosts, append, static, &
                     dims, units, coords, status)
  end subroutine

  subroutine put_long(writer, name, values, shape, start, ghosts, append, static, dims, units, &
                      coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    ELEMENT, intent(in), target :: values(..)
    integer(int64), intent(in) :: shape(:), start(:)
    integer, intent(in), optional :: ghosts(:)
    logical, intent(in), optional :: append, static
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    type(located) :: array
    call locate(values, array)
    call put_located_long(writer, name, array, .false., shape, start, ghosts, append, static, &
                          dims, units, coords, status)
  end subroutine

  ! As `values` is a contiguous pointer, compilers refuse what they would pass as a temporary.
  subroutine lend(writer, name, values, shape, start, ghosts, append, static, dims, units, &
                  coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    ELEMENT, intent(in), pointer, contiguous :: values(..)
    integer, intent(in), optional :: shape(:), start(:), ghosts(:)
    logical, intent(in), optional :: append, static
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    type(located) :: array
    call locate(values, array)
    call put_located(writer, name, array, .true., shape, start, ghosts, append, static, &
                     dims, units, coords, status)
  end subroutine

  subroutine lend_long(writer, name, values, shape, start, ghosts, append, static, dims, units, &
                       coords, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name
    ELEMENT, intent(in), pointer, contiguous :: values(..)
    integer(int64), intent(in) :: shape(:), start(:)
    integer, intent(in), optional :: ghosts(:)
    logical, intent(in), optional :: append, static
    character(*), intent(in), optional :: dims, units, coords
    integer, intent(out), optional :: status
    type(located) :: array
    call locate(values, array)
    call put_located_long(writer, name, array, .true., shape, start, ghosts, append, static, &
                          dims, units, coords, status)
  end subroutine

  subroutine set_attribute(writer, name, attribute, values, status)
    type(fluxline_writer), intent(in) :: writer
    character(*), intent(in) :: name, attribute
    ELEMENT, intent(in), target :: values(..)
    integer, intent(out), optional :: status
    type(located) :: array
    call locate(values, array)
    call set_located_attribute(writer, name, attribute, array, status)
  end subroutine

  subroutine read_values(reader, name, values, status, start, count, every, fill)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    ELEMENT, intent(inout), target :: values(..)
    integer, intent(out) :: status
    integer, intent(in), optional :: start(:), count(:), every(:)
    ELEMENT, intent(in), optional, target :: fill
    type(located) :: array, filling
    call locate(values, array)
    filling = located(array%type, 0, c_null_ptr, 0, 0)
    if (present(fill)) call locate(fill, filling)
    call read_located(reader, name, array, status, start, count, every, filling)
  end subroutine

  subroutine read_values_long(reader, name, values, status, start, count, every, fill)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name
    ELEMENT, intent(inout), target :: values(..)
    integer, intent(out) :: status
    integer(int64), intent(in) :: start(:)
    integer(int64), intent(in), optional :: count(:), every(:)
    ELEMENT, intent(in), optional, target :: fill
    type(located) :: array, filling
    call locate(values, array)
    filling = located(array%type, 0, c_null_ptr, 0, 0)
    if (present(fill)) call locate(fill, filling)
    call read_located_long(reader, name, array, status, start, count, every, filling)
  end subroutine

  subroutine read_attribute(reader, name, attribute, values, status)
    type(fluxline_reader), intent(in) :: reader
    character(*), intent(in) :: name, attribute
    ELEMENT, intent(inout), target, contiguous :: values(..)
    integer, intent(out) :: status
    type(located) :: array
    call locate(values, array)
    call read_located_attribute(reader, name, attribute, array, status)
  end subroutine

#undef ELEMENT
#undef TYPE_CODE
