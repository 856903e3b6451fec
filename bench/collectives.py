"""Run under mpirun. Prints the microseconds for one allreduce and one all-to-all, of 8 KiB each."""

from array import array

from mpi4py import MPI

DOUBLES, WARM_UP, ROUNDS = 1024, 5, 50


def main() -> None:
    world = MPI.COMM_WORLD
    sent = array("d", [1.0] * DOUBLES * world.size)
    received = array("d", [0.0] * len(sent))
    start = 0.0
    for round_number in range(WARM_UP + ROUNDS):
        if round_number == WARM_UP:
            start = MPI.Wtime()
        world.Allreduce([sent, DOUBLES, MPI.DOUBLE], [received, DOUBLES, MPI.DOUBLE])
        assert received[0] == world.size
        world.Alltoall(sent, received)
    if world.rank == 0:
        print(f"result {(MPI.Wtime() - start) / ROUNDS * 1e6:f}")


main()
