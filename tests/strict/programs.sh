#!/bin/bash
# Real programs under --strict. docs/debugging.md says why they need the exceptions below.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
need rping ib_send_bw qperf fio fi_pingpong ucx_perftest mpicc.openmpi mpirun.openmpi
enter_namespace

export URCM_STRICT=no-connect-once,no-leak,no-unacked-event
[[ $(ulimit -l) == unlimited ]] || URCM_STRICT+=,no-memlock

# A server that we end with a signal has no status of its own to fail with.
has_no_bug() {
	run_pair env >"$work/both" 2>&1 && ! grep -A 20 'urcm.*ERROR' "$work/both" || ! cat "$work/both"
}

check_strictly() {
	local limits=

	[[ ${name:?} != libfabric-rxm ]] || limits=cqe=262144
	URCM_LIMIT=$limits check "$name" has_no_bug
}

for pairs in "$srcdir"/tests/{scripts/programs,programs/pairs}.txt; do
	for_each_pair . check_strictly
done

mpicc.openmpi -O2 "$srcdir/tests/programs/mpi_check.c" -o "$work/mpi_check"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
check "Open MPI, through UCX" ends 0 '4 ranks passed' timeout -k 2 90 "${run[@]}" --require-traffic \
	mpirun.openmpi -n 4 --host localhost:4 --bind-to none --mca mpi_yield_when_idle 1 \
	--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc,self \
	"$work/mpi_check" one-sided
finish
