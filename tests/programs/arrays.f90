! Writes arrays of every kind and rank to a run, and reads them back: `arrays TARGET`.
program arrays
  use, intrinsic :: iso_fortran_env
  use fluxline
  implicit none

  type :: ion
    real :: weight
    integer :: id
  end type

  character(4096) :: target
  real(real64), target :: a(0:5, -1:3, 4)
  integer :: status, i
  integer(int8) :: deep(2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 3)

  call get_command_argument(1, target)
  a = reshape([(i, i = 0, size(a) - 1)], shape(a))
  deep = reshape([(int(i, int8), i = 1, 12)], shape(deep))
  call write_run()
  call read_run()
  call follow_run()

contains

  subroutine require(truth, what)
    logical, intent(in) :: truth
    character(*), intent(in) :: what
    if (.not. truth) write (error_unit, *) "failed: ", what, ": ", fluxline_message()
    if (.not. truth) error stop 9
  end subroutine

  logical function refused(words)
    character(*), intent(in) :: words
    refused = status == FLUXLINE_INVALID .and. index(fluxline_message(), words) > 0
  end function

  subroutine put_unsized(out, values)
    type(fluxline_writer), intent(in) :: out
    real(real64), intent(in) :: values(6, *)
    call fluxline_put(out, "unsized", values, status=status)
  end subroutine

  subroutine write_run()
    type(fluxline_writer) :: out
    type(fluxline_stats) :: stats
    type(ion) :: ions(3)
    integer(int64) :: corners(2, 3)
    real(real64), allocatable :: nothing(:, :)
    call fluxline_writer_open(out, target, status, 'attrs.code = "GTC"')
    call require(status == FLUXLINE_OK, "open")
    call fluxline_set_attribute(out, "a", "gains", [1.5, 2.5])
    call fluxline_set_attribute(out, "a", "note", "a note  ")
    call fluxline_put(out, "a", a, dims="x, y, z", units="V", coords="R, Z")
    call fluxline_put(out, "section", a(4:1:-1, 0, ::2))
    call fluxline_put(out, "interior", a, ghosts=[1, 2, 0])
    call fluxline_lend(out, "lent", a, ghosts=[1, 1, 1])
    call fluxline_put(out, "deep", deep(:, :, :, :, :, :, :, :, :, :, :, :, :, :, 3:1:-2))
    ions = [(ion(0.5, i), i = 1, 3)]
    call fluxline_put(out, "ids", ions%id, append=.true.)
    call fluxline_put(out, "ids", [4], append=.true.)
    call fluxline_put(out, "transposed", transpose(a(:, :, 1)))
    call fluxline_put(out, "placed", reshape([5], [1, 1]), shape=ions(2:3)%id, start=ions(1:2)%id)
    corners = reshape([9, 2, 9, 3, 9, 1], [2, 3])
    call fluxline_put(out, "level", reshape([7, 8], [2, 1]), shape=[4_int64, 3_int64], &
                      start=corners(2, :2))
    allocate (nothing(3, 0))
    call fluxline_put(out, "nothing", nothing)
    call fluxline_put(out, "int8", -1_int8)
    call fluxline_put(out, "int16", -1_int16)
    call fluxline_put(out, "int32", -1_int32)
    call fluxline_put(out, "int64", -1_int64)
    call fluxline_put(out, "float32", -1.0_real32)
    call fluxline_put(out, "float64", -1.0_real64, static=.true.)
    call fluxline_put(out, "complex64", [(1.0_real32, 2.0_real32)])
    call fluxline_put(out, "complex128", [(1.0_real64, 2.0_real64)])
    call fluxline_put(out, "quad", [1 / 3.0_real128])
    call fluxline_put(out, "extended", real(0.25, selected_real_kind(18)))
    call fluxline_put(out, "flags", [.true., .false., .true.])
    call fluxline_put(out, "words", ["ion     ", "electron"])
    call fluxline_put(out, "blank", "")

    call fluxline_put(out, "wrong", [1], shape=[2], start=[0], status=status)
    call require(refused("start counts from 1"), "start")
    call fluxline_put(out, "wrong", [1], shape=[2, 2], start=[1], status=status)
    call require(refused("shape needs one number for each axis"), "shape")
    call fluxline_end_step(out, step=2.0, status=status)
    call require(refused("integers"), "a real step")
    call put_unsized(out, a)
    call require(refused("declared with *"), "assumed size")
    call fluxline_put(out, "unchecked", [1], shape=[2], start=[3])

    call fluxline_end_step(out, time=0.5, step=10)
    call fluxline_put(out, "a", -a)
    call fluxline_end_step(out, time=1.5_real64)
    call fluxline_flush(out)
    call fluxline_get_stats(out, stats)
    call require(stats%steps == 2, "stats")
    call fluxline_close(out, status)
    call require(status == FLUXLINE_OK, "close")
  end subroutine

  subroutine read_run()
    type(fluxline_reader) :: in
    type(fluxline_info) :: info
    type(fluxline_name), allocatable :: names(:)
    type(fluxline_summary), allocatable :: blocks(:)
    integer(int64), allocatable :: steps(:)
    real(real64), allocatable :: times(:)
    integer(int64) :: first, count
    real(real64) :: b(0:5, -1:3, 4), plane(3, 4), history(2)
    real(real128) :: quad(1)
    real :: level(4, 3), gains(2)
    logical :: flags(3)
    character(10) :: words(2), note
    call fluxline_open(in, target, status)
    call fluxline_steps(in, steps, status, times)
    call require(all(steps == [10, 11]) .and. all(times == [0.5, 1.5]), "steps")
    call fluxline_inquire(in, "a", info, status)
    call require(all(info%shape == [6, 5, 4, 2]) .and. info%time_axis == 4, "shape")
    call require(info%dims(1)%text == "x" .and. info%dims(4)%text == "step", "dims")
    call require(info%type == FLUXLINE_FLOAT64 .and. info%units == "V", "units")
    call fluxline_read(in, "a", history, status, start=[2, 1, 1, 1], count=[1, 1, 1, 2])
    call require(all(history == [1, -1]), "a point's history")
    call fluxline_find_times(in, "a", 1.0_real64, 9.0_real64, first, count, status)
    call fluxline_read_times(in, "a", history(:count), status, first)
    call require(first == 2 .and. count == 1 .and. history(1) == 1.5, "times")
    call fluxline_read(in, "a", b, status, start=[1_int64, 1_int64, 1_int64, first])
    call require(all(b == -a), "a step by its position")

    call fluxline_select_step(in, 10, status)
    call fluxline_variables(in, names, status)
    call require(names(1)%text == "a" .and. names(size(names))%text == "words", "names")
    b = -1
    call fluxline_read(in, "interior", b(1:4, 1:1, :), status)
    call require(all(b(1:4, 1, :) == a(1:4, 1, :)) .and. sum(merge(1, 0, b < 0)) == 104, "section")
    call fluxline_read(in, "a", plane, status, start=[2, 3, 1], count=[3, 1, 4], every=[2, 1, 1])
    call require(all(plane == a(1::2, 1, :)), "a plane")
    call fluxline_read(in, "a", plane, status)
    call require(refused("C's order"), "a wrong shape")
    call fluxline_read(in, "level", level, status, fill=-0.5)
    call require(all(level(2:3, 3) == [7, 8]) .and. sum(level) == 10, "fill")
    call fluxline_blocks(in, "level", blocks, status)
    call require(all(blocks(1)%start == [2, 3]) .and. blocks(1)%max == 8, "blocks")
    call fluxline_read(in, "quad", quad, status)
    call require(quad(1) == 1 / 3.0_real128, "quad")
    call fluxline_read(in, "flags", flags, status)
    call require(all(flags .eqv. [.true., .false., .true.]), "flags")
    call fluxline_read(in, "words", words, status)
    call require(all(words == ["ion     ", "electron"]), "words")
    call fluxline_attributes(in, "a", names, status)
    call require(size(names) == 2 .and. names(2)%text == "note", "attributes")
    call fluxline_read_attribute(in, "a", "gains", gains, status)
    call fluxline_read_attribute(in, "", "code", note, status)
    call fluxline_inquire_attribute(in, "", "code", info, status)
    call require(all(gains == [1.5, 2.5]) .and. note == "GTC" .and. info%length == 3, "attribute")
    call fluxline_close(in)
  end subroutine

  subroutine follow_run()
    type(fluxline_reader) :: in
    integer(int64) :: step
    call fluxline_follow(in, target, status, start=11, timeout=60)
    call fluxline_next_step(in, status)
    call fluxline_step(in, status, step)
    call fluxline_next_step(in, status)
    call require(step == 11 .and. status == FLUXLINE_END, "follow")
    call fluxline_close(in)
  end subroutine
end program
