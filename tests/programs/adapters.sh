#!/bin/bash
# Real programs on the adapters infiniband and roce, on one host and on two. Servers are on host2.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
# shellcheck source=tests/programs/mpi_common.sh
. "$srcdir/tests/programs/mpi_common.sh"

# check_pairs FILE PATTERN
check_pairs() {
	local pairs=$srcdir/tests/$1

	for_each_pair "$2" check_pair "on one host"
	client_host=1 for_each_pair "$2" check_pair "between hosts" urcm on host1
}

check_cm_pairs() {
	check_pairs scripts/programs.txt '^(rping|ucmatose|udaddy|cmtime|rdma-)|-cm$'
	check_pairs programs/pairs.txt '^(rdma-|mckey|rstream|riostream|udpong|rcopy|fio|libfabric)'
}

check_open_mpi() {
	local place due=$((24 << 20))

	mpicc.openmpi -O2 "$srcdir/tests/programs/mpi_check.c" -o "$work/mpi_check"
	for place in host2:4 host2:2,host1:2; do
		check "Open MPI through UCX, on $place" sends_at_least $due \
			mpi_passes mpirun.openmpi --host $place "${through_ucx[@]}" "$work/mpi_check" one-sided
		check "Open MPI through openib, on $place" sends_at_least $due \
			mpi_passes mpirun.openmpi --host $place "${through_openib[@]}" "$work/mpi_check"
		due=$((due / 2))
	done
}

# Open MPI 4 leaves InfiniBand ports to UCX unless it is told otherwise.
through_openib=(--mca pml ob1 --mca btl 'openib,self' --mca btl_openib_allow_ib 1)

case ${1:-} in
infiniband)
	suite="$suite, $1"
	"$CC" "$srcdir/tests/programs/fabric_ib.c" -o "$work/fabric_ib" -lfabric
	PATH=$work:$PATH check_pairs programs/adapters.txt .
	check_cm_pairs
	check_open_mpi
	finish
	;;
roce)
	suite="$suite, $1"
	check_pairs programs/adapters.txt ^ucx
	check_cm_pairs
	finish
	;;
*)
	need mckey qperf fio fi_pingpong ucx_perftest mpicc.openmpi mpirun.openmpi
	need_hosts
	status=0
	for adapter in infiniband roce; do
		"${hosts[@]}" --adapter $adapter 2 urcm on host2 "$0" $adapter || status=1
	done
	exit $status
	;;
esac
