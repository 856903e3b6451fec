#!/bin/bash
# The system's Open MPI, UCX and libfabric, on one host and on two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
need mpicc.openmpi mpirun.openmpi ucx_perftest
enter_hosts --networks 2 2
# shellcheck source=tests/programs/mpi_common.sh
. "$srcdir/tests/programs/mpi_common.sh"

mpicc.openmpi -O2 "$srcdir/tests/programs/mpi_check.c" -o "$work/mpi_check"
check_mpi mpirun.openmpi "$work/mpi_check"
# UCX 1.13 takes any RoCE device to reach any other, unless it is told to compare their subnets.
UCX_IB_ROCE_LOCAL_SUBNET=y check_two_nics ucx_perftest
finish
