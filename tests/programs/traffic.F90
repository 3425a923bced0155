! Makes the calls of traffic.c, through the module `mpi`, or with -DF08 through `mpi_f08`.
#ifdef F08
#define HANDLE(name) type(name)
#define STATUS statuses(1)
#else
#define HANDLE(name) integer
#define STATUS statuses(:, 1)
#endif
#define WORLD MPI_COMM_WORLD
#define INT MPI_INTEGER
#define DOUBLE MPI_DOUBLE_PRECISION

program traffic
  use iso_c_binding, only: c_ptr
#ifdef F08
  use mpi_f08
  implicit none
  type(MPI_Status) :: statuses(8)
#else
  use mpi
  implicit none
  integer :: statuses(MPI_STATUS_SIZE, 8)
#endif
  HANDLE(MPI_Request) :: requests(8)
  double precision, asynchronous, save :: out(2**17) = 0, in(2**17) = 0
  integer :: rank, left, right, e
  logical :: plain

  plain = command_argument_count() > 0
  call MPI_Init(e)
  call MPI_Comm_rank(WORLD, rank, e)
  left = mod(rank + 3, 4)
  right = mod(rank + 1, 4)
  call blocking
  call nonblocking
  if (.not. plain) call persistent
  call wildcards
  call datatypes
  call communicators
  call collectives
  call one_sided
  call MPI_Finalize(e)

contains

  subroutine blocking
    double precision, save :: buffer(512)
    type(c_ptr) :: detached
    integer :: from, to, round, n
    do from = 0, 3
      do to = 0, 3
        if (from == to) cycle
        n = 100 * from + 7 * to
        do round = 0, to
          if (rank == from) call MPI_Send(out, n, INT, to, 0, WORLD, e)
          if (rank == to) call MPI_Recv(in, n, INT, from, 0, WORLD, STATUS, e)
        end do
      end do
    end do

    call MPI_Irecv(in, 2**17, DOUBLE, left, 1, WORLD, requests(1), e)
    call MPI_Ssend(out, 2**17, DOUBLE, right, 1, WORLD, e)
    call MPI_Wait(requests(1), STATUS, e)
    call MPI_Irecv(in, 0, MPI_BYTE, left, 2, WORLD, requests(1), e)
    call MPI_Barrier(WORLD, e)
    call MPI_Rsend(out, 0, MPI_BYTE, right, 2, WORLD, e)
    call MPI_Wait(requests(1), STATUS, e)
    call MPI_Buffer_attach(buffer, 4096, e)
    call MPI_Bsend(out, 1023, MPI_BYTE, right, 3, WORLD, e)
    call MPI_Recv(in, 1023, MPI_BYTE, left, 3, WORLD, MPI_STATUS_IGNORE, e)
    call MPI_Buffer_detach(detached, n, e)
  end subroutine

  subroutine nonblocking
    call MPI_Irecv(in, 128, DOUBLE, left, 4, WORLD, requests(1), e)
    call MPI_Irecv(in(129), 1, MPI_BYTE, right, 5, WORLD, requests(2), e)
    call MPI_Irecv(in(130), 3, INT, rank, 6, WORLD, requests(3), e)
    call MPI_Isend(out, 128, DOUBLE, right, 4, WORLD, requests(4), e)
    call MPI_Issend(out, 1, MPI_BYTE, left, 5, WORLD, requests(5), e)
    call MPI_Isend(out, 3, INT, rank, 6, WORLD, requests(6), e)
    call MPI_Waitall(6, requests, statuses, e)
  end subroutine

  subroutine persistent
    integer :: n
    call MPI_Recv_init(in, 50, INT, left, 7, WORLD, requests(1), e)
    call MPI_Recv_init(in(51), 9, DOUBLE, right, 8, WORLD, requests(2), e)
    call MPI_Send_init(out, 50, INT, right, 7, WORLD, requests(3), e)
    call MPI_Ssend_init(out, 9, DOUBLE, left, 8, WORLD, requests(4), e)
    do n = 1, 3
      call MPI_Startall(4, requests, e)
      call MPI_Waitall(4, requests, statuses, e)
    end do
    do n = 1, 4
      call MPI_Request_free(requests(n), e)
    end do

    call MPI_Send_init(out, 5, INT, left, 9, WORLD, requests(1), e)
    call MPI_Recv_init(in, 5, INT, right, 9, WORLD, requests(2), e)
    do n = 1, 2
      call MPI_Start(requests(2), e)
      call MPI_Start(requests(1), e)
      call MPI_Waitall(2, requests, statuses, e)
    end do
    do n = 1, 2
      call MPI_Request_free(requests(n), e)
    end do
  end subroutine

  subroutine wildcards
    integer :: from, to
    if (rank > 0) call MPI_Send(out, 10 * rank, INT, 0, 10 + rank, WORLD, e)
    do from = 1, 3
      if (rank == 0) call MPI_Recv(in, 999, INT, MPI_ANY_SOURCE, 10 + from, WORLD, STATUS, e)
    end do

    call MPI_Send(out, 11, INT, MPI_PROC_NULL, 0, WORLD, e)
    call MPI_Recv(in, 11, INT, MPI_PROC_NULL, 0, WORLD, STATUS, e)
    from = merge(left, MPI_PROC_NULL, rank > 0)
    to = merge(right, MPI_PROC_NULL, rank < 3)
    call MPI_Sendrecv(out, 13, INT, to, 14, in, 99, INT, from, 14, WORLD, STATUS, e)
    call MPI_Sendrecv_replace(in, 17, DOUBLE, left, 15, right, 15, WORLD, STATUS, e)
  end subroutine

  subroutine shift_type(made)
    HANDLE(MPI_Datatype) :: made
    call MPI_Type_commit(made, e)
    call MPI_Irecv(in, 2, made, left, 16, WORLD, requests(1), e)
    call MPI_Send(out, 2, made, right, 16, WORLD, e)
    call MPI_Wait(requests(1), STATUS, e)
    call MPI_Type_free(made, e)
  end subroutine

  subroutine datatypes
    integer, parameter :: a = MPI_ADDRESS_KIND
    HANDLE(MPI_Datatype) :: made, inner, many(20)
    integer :: n
    call MPI_Type_contiguous(5, INT, made, e)
    call shift_type(made)
    call MPI_Type_vector(7, 3, 10, DOUBLE, made, e)
    call shift_type(made)
    call MPI_Type_indexed(3, [1, 2, 4], [0, 5, 20], INT, made, e)
    call shift_type(made)
    call MPI_Type_create_struct(2, [3, 2], [0_a, 16_a], [MPI_BYTE, DOUBLE], inner, e)
    call MPI_Type_create_resized(inner, 0_a, 64_a, made, e)
    call shift_type(made)
    call MPI_Type_dup(inner, made, e)
    call shift_type(made)
    call MPI_Type_free(inner, e)
    call MPI_Type_create_subarray(2, [10, 10], [3, 4], [1, 2], MPI_ORDER_C, DOUBLE, made, e)
    call shift_type(made)
    do n = 1, 20
      call MPI_Type_contiguous(n, INT, many(n), e)
    end do
    call shift_type(many(20))
    do n = 1, 19
      call MPI_Type_free(many(n), e)
    end do
    ! Fortran has no MPI_DOUBLE_INT.
    call MPI_Sendrecv(out, 9, MPI_REAL, right, 17, in, 9, MPI_REAL, left, 17, WORLD, STATUS, e)
  end subroutine

  subroutine shift_in(comm, bytes, size)
    HANDLE(MPI_Comm), intent(in) :: comm
    integer, intent(in) :: bytes, size
    integer :: own
    call MPI_Comm_rank(comm, own, e)
    call MPI_Irecv(in, bytes, MPI_BYTE, mod(own + size - 1, size), 18, comm, requests(1), e)
    call MPI_Send(out, bytes, MPI_BYTE, mod(own + 1, size), 18, comm, e)
    call MPI_Wait(requests(1), STATUS, e)
    call MPI_Bcast(in, bytes, MPI_BYTE, size - 1, comm, e)
  end subroutine

  subroutine communicators
    HANDLE(MPI_Comm) :: comm, reversed, grid
    HANDLE(MPI_Group) :: all, some
    call MPI_Comm_dup(WORLD, comm, e)
    call shift_in(comm, 301, 4)
    call MPI_Comm_free(comm, e)
    call MPI_Comm_split(WORLD, mod(rank, 2), -rank, comm, e)
    call shift_in(comm, 302, 2)
    call MPI_Comm_free(comm, e)
    call MPI_Comm_split(WORLD, 0, -rank, reversed, e)
    call shift_in(reversed, 303, 4)
    call MPI_Comm_split(reversed, merge(MPI_UNDEFINED, 5, rank == 1), 0, comm, e)
    if (rank /= 1) then
      call shift_in(comm, 304, 3)
      call MPI_Comm_free(comm, e)
    end if
    call MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, mod(rank + 1, 4), MPI_INFO_NULL, comm, e)
    call shift_in(comm, 305, 4)
    call MPI_Comm_free(comm, e)

    call MPI_Cart_create(reversed, 2, [2, 2], [.true., .true.], .false., grid, e)
    call shift_in(grid, 306, 4)
    call MPI_Cart_sub(grid, [.true., .false.], comm, e)
    call shift_in(comm, 307, 2)
    call MPI_Comm_free(comm, e)
    call MPI_Comm_free(grid, e)
    call MPI_Comm_free(reversed, e)

    call MPI_Comm_group(WORLD, all, e)
    call MPI_Group_incl(all, 3, [3, 0, 1], some, e)
    call MPI_Comm_create(WORLD, some, comm, e)
    if (rank /= 2) then
      call shift_in(comm, 308, 3)
      call MPI_Comm_free(comm, e)
    end if
    if (rank /= 2 .and. .not. plain) then
      call MPI_Comm_create_group(WORLD, some, 19, comm, e)
      call shift_in(comm, 309, 3)
      call MPI_Comm_free(comm, e)
    end if
    call MPI_Group_free(some, e)
    call MPI_Group_free(all, e)
    call shift_in(MPI_COMM_SELF, 310, 1)
  end subroutine

  subroutine collectives
    integer, parameter :: counts(4) = [1, 2, 3, 4], places(4) = [0, 10, 20, 30]
    HANDLE(MPI_Datatype) :: none
    integer :: own, same(4)
    none = MPI_DATATYPE_NULL
    own = rank + 1
    same = own
    call MPI_Bcast(in, 100, DOUBLE, 1, WORLD, e)
    call MPI_Reduce(out, in, 11, DOUBLE, MPI_SUM, 2, WORLD, e)
    call MPI_Allreduce(out, in, 12, DOUBLE, MPI_SUM, WORLD, e)
    call MPI_Allreduce(MPI_IN_PLACE, in, 13, INT, MPI_MAX, WORLD, e)
    call MPI_Scan(out, in, 14, INT, MPI_SUM, WORLD, e)
    call MPI_Reduce_scatter(out, in, counts, INT, MPI_SUM, WORLD, e)
    call MPI_Reduce_scatter_block(out, in, 3, INT, MPI_SUM, WORLD, e)
    call MPI_Gather(out, 15, INT, in, 15, INT, 3, WORLD, e)
    call MPI_Scatter(out, 16, INT, in, 16, INT, 0, WORLD, e)
    call MPI_Allgather(out, 17, INT, in, 17, INT, WORLD, e)
    call MPI_Allgather(MPI_IN_PLACE, 0, none, in, 18, INT, WORLD, e)
    call MPI_Alltoall(out, 19, INT, in, 19, INT, WORLD, e)
    call MPI_Alltoall(MPI_IN_PLACE, 0, none, in, 20, INT, WORLD, e)
    call MPI_Gatherv(out, own, INT, in, counts, places, INT, 1, WORLD, e)
    call MPI_Scatterv(out, counts, places, INT, in, own, INT, 2, WORLD, e)
    call MPI_Allgatherv(out, own, INT, in, counts, places, INT, WORLD, e)
    call MPI_Allgatherv(MPI_IN_PLACE, 0, none, in, counts, places, DOUBLE, WORLD, e)
    call MPI_Alltoallv(out, counts, places, INT, in, same, places, INT, WORLD, e)
    if (rank == 3) then
      call MPI_Gather(MPI_IN_PLACE, 0, none, in, 21, INT, 3, WORLD, e)
      call MPI_Scatterv(out, counts, places, DOUBLE, MPI_IN_PLACE, 0, none, 3, WORLD, e)
    else
      call MPI_Gather(out, 21, INT, in, 0, none, 3, WORLD, e)
      call MPI_Scatterv(out, counts, places, none, in, own, DOUBLE, 3, WORLD, e)
    end if
    call MPI_Iallreduce(out, in, 22, DOUBLE, MPI_SUM, WORLD, requests(1), e)
    call MPI_Ibcast(in(23), 23, INT, 2, WORLD, requests(2), e)
    call MPI_Waitall(2, requests, statuses, e)
  end subroutine

  subroutine one_sided
    integer, parameter :: a = MPI_ADDRESS_KIND
    HANDLE(MPI_Win) :: window
#ifdef F08
    type(c_ptr) :: base
#else
    integer(a) :: base
#endif
    call MPI_Win_allocate(8000_a, 8, MPI_INFO_NULL, WORLD, base, window, e)
    call MPI_Win_fence(0, window, e)
    call MPI_Put(out, 30, DOUBLE, right, 0_a, 30, DOUBLE, window, e)
    call MPI_Get(in, 31, DOUBLE, left, 100_a, 31, DOUBLE, window, e)
    call MPI_Accumulate(out, 32, DOUBLE, 0, 200_a, 32, DOUBLE, MPI_SUM, window, e)
    call MPI_Win_fence(0, window, e)
    call MPI_Win_free(window, e)
  end subroutine
end program
