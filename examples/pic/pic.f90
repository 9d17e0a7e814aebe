! A particle-in-cell code for ion sound waves on the flux surfaces of a tokamak.
!
!   pic TARGET STEPS [CHECKPOINT_FOLDER]
!
! Cold ions stream along helical field lines, whose safety factor q rises with the minor radius.
! Electrons are adiabatic, so the potential is the relative change of the ion density. The aspect
! ratio is large, and ions do not drift off their surface. Lengths are in major radii, speeds in
! sound speeds, and the potential is in Te/e. The mode cos(m theta - n zeta) then rings on each
! surface at the frequency |m/q - n|.
!
! Ranks share out the ions, and each writes one toroidal section of the potential. With a checkpoint
! folder, a later run goes on where this one ended, on any number of ranks.
program pic
  use, intrinsic :: iso_fortran_env, only: dp => real64, error_unit, int64
  use mpi_f08
  use fluxline
  use fluxline_mpi
  implicit none

  integer, parameter :: ntheta = 32, nr = 4, nzeta = 16, m = 2, n = 1, per_side = 2
  integer, parameter :: total = nr * ntheta * nzeta * per_side**2, output_every = 2
  ! An ion's surface, poloidal angle, toroidal angle and parallel speed.
  integer, parameter :: SURFACE = 1, THETA = 2, ZETA = 3, SPEED = 4
  real(dp), parameter :: pi = acos(-1.0_dp), dtheta = 2 * pi / ntheta, dzeta = 2 * pi / nzeta
  real(dp), parameter :: minor_radius = 0.3_dp, amplitude = 0.001_dp, dt = 0.1_dp

  real(dp), allocatable :: ions(:, :)
  ! With a ghost cell at each end of both angles.
  real(dp) :: phi(0:ntheta + 1, nr, 0:nzeta + 1), radius(nr), q(nr)
  character(4096) :: target, argument, folder
  type(fluxline_writer) :: out
  integer(int64) :: step
  integer :: rank, ranks, threads, status, steps, first_ion, k

  call MPI_Init_thread(MPI_THREAD_FUNNELED, threads)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call get_command_argument(1, target)
  call get_command_argument(2, argument)
  call get_command_argument(3, folder)
  read (argument, *, iostat=status) steps
  if (status /= 0) call give_up("usage: pic TARGET STEPS [CHECKPOINT_FOLDER]")

  radius = [(minor_radius * k / nr, k = 1, nr)]
  q = 0.6_dp + 0.6_dp * (radius / minor_radius)**2
  first_ion = total * rank / ranks + 1
  allocate (ions(4, total * (rank + 1) / ranks + 1 - first_ion))
  step = 0
  if (.not. restarted()) call load_ions()

  call fluxline_writer_open_mpi(out, target, MPI_COMM_WORLD, status, 'attrs.code = "pic"')
  call check()
  if (rank == 0) call put_mesh()
  call deposit()
  if (step == 0) call put_step()
  do while (step < steps)
    step = step + 1
    call kick(dt / 2)
    ions(THETA, :) = ions(THETA, :) + dt * ions(SPEED, :) / q(nint(ions(SURFACE, :)))
    ions(ZETA, :) = ions(ZETA, :) + dt * ions(SPEED, :)
    ions(THETA:ZETA, :) = modulo(ions(THETA:ZETA, :), 2 * pi)
    call deposit()
    call kick(dt / 2)
    if (mod(step, int(output_every, int64)) == 0) call put_step()
  end do
  call fluxline_close(out, status)
  call check()
  if (folder /= "") call write_checkpoint()
  call MPI_Finalize()

contains

  subroutine give_up(message)
    character(*), intent(in) :: message
    write (error_unit, "(a)") message
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine

  subroutine check()
    if (status /= FLUXLINE_OK) call give_up("pic: " // fluxline_message())
  end subroutine

  ! An even lattice, which has no noise, with the mode in its speeds.
  subroutine load_ions()
    integer, parameter :: around = ntheta * per_side, along = nzeta * per_side
    integer :: i, id
    do i = 1, size(ions, 2)
      id = first_ion + i - 2
      ions(SURFACE, i) = id / (around * along) + 1
      ions(THETA, i) = (mod(id, around) + 0.5_dp) * dtheta / per_side
      ions(ZETA, i) = (mod(id / around, along) + 0.5_dp) * dzeta / per_side
    end do
    ions(SPEED, :) = amplitude * cos(m * ions(THETA, :) - n * ions(ZETA, :))
  end subroutine

  ! The four mesh points round an ion, from (j, s, l) on, and its share in each.
  subroutine locate(ion, j, s, l, weights)
    real(dp), intent(in) :: ion(4)
    integer, intent(out) :: j, s, l
    real(dp), intent(out) :: weights(2, 2)
    real(dp) :: a, b
    s = nint(ion(SURFACE))
    j = min(int(ion(THETA) / dtheta) + 1, ntheta)
    l = min(int(ion(ZETA) / dzeta) + 1, nzeta)
    a = ion(THETA) / dtheta - (j - 1)
    b = ion(ZETA) / dzeta - (l - 1)
    weights(:, 1) = [1 - a, a] * (1 - b)
    weights(:, 2) = [1 - a, a] * b
  end subroutine

  subroutine deposit()
    real(dp) :: weights(2, 2)
    integer :: i, j, s, l
    phi = 0
    do i = 1, size(ions, 2)
      call locate(ions(:, i), j, s, l, weights)
      phi(j:j + 1, s, l:l + 1) = phi(j:j + 1, s, l:l + 1) + weights
    end do
    call MPI_Allreduce(MPI_IN_PLACE, phi, size(phi), MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
    phi(1, :, :) = phi(1, :, :) + phi(ntheta + 1, :, :)
    phi(:, :, 1) = phi(:, :, 1) + phi(:, :, nzeta + 1)
    phi = phi / per_side**2 - 1
    phi([0, ntheta + 1], :, :) = phi([ntheta, 1], :, :)
    phi(:, :, [0, nzeta + 1]) = phi(:, :, [nzeta, 1])
  end subroutine

  ! Accelerates the ions by the electric field along the field line.
  subroutine kick(interval)
    real(dp), intent(in) :: interval
    real(dp) :: field(ntheta + 1, nr, nzeta + 1), weights(2, 2)
    integer :: i, j, s, l
    do concurrent(j=1:ntheta, s=1:nr, l=1:nzeta)
      field(j, s, l) = (phi(j - 1, s, l) - phi(j + 1, s, l)) / (2 * dtheta * q(s)) &
                       + (phi(j, s, l - 1) - phi(j, s, l + 1)) / (2 * dzeta)
    end do
    field(ntheta + 1, :, :nzeta) = field(1, :, :nzeta)
    field(:, :, nzeta + 1) = field(:, :, 1)
    do i = 1, size(ions, 2)
      call locate(ions(:, i), j, s, l, weights)
      ions(SPEED, i) = ions(SPEED, i) + interval * sum(weights * field(j:j + 1, s, l:l + 1))
    end do
  end subroutine

  ! A call without `status` prints its failure and goes on.
  subroutine put_mesh()
    real(dp) :: angle(ntheta, nr), r(ntheta, nr)
    angle = spread([(dtheta * k, k = 0, ntheta - 1)], 2, nr)
    r = spread(radius, 1, ntheta)
    call fluxline_put(out, "r", radius, dims="r", static=.true.)
    call fluxline_put(out, "theta", angle(:, 1), dims="theta", units="rad", static=.true.)
    call fluxline_put(out, "zeta", [(dzeta * k, k = 0, nzeta - 1)], dims="zeta", units="rad", &
                      static=.true.)
    call fluxline_put(out, "q", q, dims="r", static=.true.)
    call fluxline_put(out, "R", 1 + r * cos(angle), dims="theta, r", static=.true.)
    call fluxline_put(out, "Z", r * sin(angle), dims="theta, r", static=.true.)
  end subroutine

  subroutine put_step()
    real(dp) :: kinetic
    real(dp), allocatable :: fast(:, :)
    integer :: first, last
    first = nzeta * rank / ranks + 1
    last = nzeta * (rank + 1) / ranks
    call fluxline_put(out, "phi", phi(1:ntheta, :, first:last), shape=[ntheta, nr, nzeta], &
                      start=[1, 1, first], dims="theta, r, zeta", coords="R, Z", units="Te/e")
    ! No rank knows how many of the others' ions are fast.
    fast = ions(:, pack([(k, k = 1, size(ions, 2))], abs(ions(SPEED, :)) > amplitude / 2))
    call fluxline_put(out, "fast_ions", fast, append=.true., dims="quantity, ion")
    call MPI_Reduce(sum(ions(SPEED, :)**2) / (2 * total), kinetic, 1, MPI_DOUBLE_PRECISION, &
                    MPI_SUM, 0, MPI_COMM_WORLD)
    if (rank == 0) then
      call fluxline_put(out, "kinetic_energy", kinetic)
      call fluxline_put(out, "field_energy", &
                        sum(phi(1:ntheta, :, 1:nzeta)**2) / (2 * ntheta * nr * nzeta))
    end if
    call fluxline_end_step(out, time=step * dt, step=step)
  end subroutine

  subroutine write_checkpoint()
    type(fluxline_writer) :: checkpoint
    call fluxline_writer_open_mpi(checkpoint, folder, MPI_COMM_WORLD, status, "keep = 2")
    call check()
    call fluxline_put(checkpoint, "ions", ions, append=.true., status=status)
    call check()
    call fluxline_end_step(checkpoint, step * dt, step, status)
    call check()
    call fluxline_close(checkpoint, status)
    call check()
  end subroutine

  logical function restarted()
    type(fluxline_reader) :: in
    restarted = .false.
    if (folder == "") return
    call fluxline_restart_mpi(in, folder, MPI_COMM_WORLD, status)
    if (status == FLUXLINE_NOT_FOUND) return
    call check()
    call fluxline_step(in, status, step)
    call check()
    call fluxline_read(in, "ions", ions, status, start=[1, first_ion])
    call check()
    call fluxline_close(in)
    restarted = .true.
  end function
end program
