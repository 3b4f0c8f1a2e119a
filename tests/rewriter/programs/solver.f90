module solver
contains
  subroutine relax(grid, sweeps)
    real, intent(inout) :: grid(:)
    integer, intent(in) :: sweeps
    integer :: sweep, i
    do sweep = 1, sweeps
      do i = 2, size(grid) - 1
        grid(i) = (grid(i - 1) + grid(i + 1)) / 2
      end do
    end do
  end subroutine
end module

program main
  use solver
  real :: grid(20) = 0
  grid(1) = 1
  call relax(grid, 10)
  call relax(grid, 5)
  print *, sum(grid)
end program
