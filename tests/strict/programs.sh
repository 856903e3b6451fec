#!/bin/bash
# Real programs under --strict --chaos, with every check on. CHAOS_SEEDS has the seeds to try.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
need rping ib_send_bw qperf fio fi_pingpong ucx_perftest mpicc.openmpi mpirun.openmpi
enter_namespace
# shellcheck source=tests/programs/mpi_common.sh
. "$srcdir/tests/programs/mpi_common.sh"

# A server that we end with a signal has no status of its own to fail with.
has_no_bug() {
	run_pair env >"$work/both" 2>&1 && ! grep -A 20 'urcm.*ERROR' "$work/both" || ! cat "$work/both"
}

check_pair_strictly() {
	check "${name:?}, seed $URCM_CHAOS" has_no_bug
}

mpi_passes_strictly() {
	ends 0 '4 ranks passed' timeout -k 2 200 "${run[@]}" --require-traffic mpirun.openmpi -n 4 \
		--host localhost:4 --bind-to none --mca mpi_yield_when_idle 1 "$@"
}

mpicc.openmpi -O2 "$srcdir/tests/programs/mpi_check.c" -o "$work/mpi_check"
export URCM_STRICT=on URCM_CHAOS
for URCM_CHAOS in ${CHAOS_SEEDS:-1}; do
	for pairs in "$srcdir"/tests/{scripts/programs,programs/pairs}.txt; do
		for_each_pair . check_pair_strictly
	done
	check "Open MPI through UCX, seed $URCM_CHAOS" mpi_passes_strictly "${through_ucx[@]}" "$work/mpi_check" one-sided
	check "Open MPI through libfabric, seed $URCM_CHAOS" mpi_passes_strictly "${through_libfabric[@]}" "$work/mpi_check"
done
finish
