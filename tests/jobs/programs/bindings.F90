! The same calls through each of the three Fortran bindings.
subroutine with_header(total)
  implicit none
  include 'mpif.h'
  integer :: total, one, status
  one = 1
  call MPI_Allreduce(one, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, status)
  call MPI_Barrier(MPI_COMM_WORLD, status)
end subroutine

subroutine with_module(total)
  use mpi
  implicit none
  integer :: total, status
  call MPI_Bcast(total, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, status)
  call MPI_Barrier(MPI_COMM_WORLD, status)
end subroutine

program bindings
  use mpi_f08
  implicit none
  integer :: total, sum, rank
  call MPI_Init()
  call with_header(total)
  call with_module(total)
  call MPI_Reduce(total, sum, 1, MPI_INTEGER, MPI_SUM, 0, MPI_COMM_WORLD)
  call MPI_Barrier(MPI_COMM_WORLD)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (rank == 0) print '(i0)', sum
  call MPI_Finalize()
end program
