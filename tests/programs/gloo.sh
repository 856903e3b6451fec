#!/bin/bash
# Gloo's ibverbs transport, on one host and on two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
need c++
echo '#include <gloo/config.h>' | c++ -E -x c++ - &>/dev/null || skip "libgloo-dev is not installed"
enter_namespace
# shellcheck source=tests/programs/two_hosts.sh
. "$srcdir/tests/programs/two_hosts.sh"
c++ "$srcdir/tests/programs/gloo_allreduce.cc" -o "$work/allreduce" -lgloo -pthread

# sums PREFIX: on 4 ranks, of which the odd ones are started with PREFIX.
sums() {
	local prefixes=(env "$1") store rank pids=() status=0

	store=$(mktemp -d)
	for rank in 0 1 2 3; do
		${prefixes[rank % 2]} timeout 60 "${run[@]}" "$work/allreduce" $rank 4 "$store" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid" || status=$?
	done
	return $status
}

# In the ring, each rank passes on 1 MiB three times.
check "allreduce on one host" sends_at_least $((12 << 20)) sums env
check "allreduce on two hosts" sends_at_least $((6 << 20)) sums far
finish
