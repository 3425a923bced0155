module heat
contains
  subroutine relax(cells, count)
    integer :: count, at
    real(8) :: cells(count)
    do at = 2, count ! cells
      cells(at) = cells(at - 1) / cells(at) + 1
    end do
  end subroutine
end module

program rod
  use heat
  real(8) :: cells(1000)
  call random_number(cells)
  !$omp parallel
  call relax(cells, 1000)
  !$omp end parallel
  print *, cells(1000)
end program
