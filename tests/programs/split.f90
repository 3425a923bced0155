! `heavy` does three times the work of `light`, each in a loop that is inlined into it.
module physics
  implicit none
  private
  public :: heavy, light
  integer, volatile :: length = 1000000
contains
  subroutine chain(x, steps)
    double precision, intent(inout) :: x
    integer, value :: steps
    integer :: i
    do i = 1, steps ! the loop
      x = x * 0.999d0 + 1
    end do
  end subroutine

  subroutine heavy(x)
    double precision, intent(inout) :: x
    call chain(x, 3 * length)
  end subroutine

  subroutine light(x)
    double precision, intent(inout) :: x
    call chain(x, length)
  end subroutine
end module

program split
  use physics
  implicit none
  double precision :: x = 0
  integer :: round
  do round = 1, 150
    call heavy(x)
    call light(x)
  end do
  print *, x
end program
