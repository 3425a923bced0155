"""Each rank passes 400 bytes to the right 20 times, and joins one sum.

The first prints whether its MPI has MPI_Barrier_init, which came with MPI 4.
"""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
out, into = array("i", [world.rank] * 100), array("i", [0] * 100)
for _ in range(20):
    world.Sendrecv(out, right, recvbuf=into, source=left)
    assert into[99] == left
world.Allreduce(out, into)
assert into[0] == sum(range(world.size))
try:
    world.Barrier_init().Free()
    answer = "yes"
except NotImplementedError:
    answer = "no"
if world.rank == 0:
    print(answer)
