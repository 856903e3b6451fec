#!/bin/bash
# Gloo's ibverbs transport, on one host and on two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
need c++
echo '#include <gloo/config.h>' | c++ -E -x c++ - &>/dev/null || skip "libgloo-dev is not installed"
enter_hosts 2
c++ "$srcdir/tests/programs/gloo_allreduce.cc" -o "$work/allreduce" -lgloo -pthread

# sums HOST: on 4 ranks, of which the odd ones are on HOST.
sums() {
	local places=(host1 "$1") store rank pids=() status=0

	store=$(mktemp -d -p "$work")
	for rank in 0 1 2 3; do
		urcm on "${places[rank % 2]}" timeout 60 "$work/allreduce" $rank 4 "$store" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid" || status=$?
	done
	return $status
}

# In the ring, each rank passes on 1 MiB three times.
check "allreduce on one host" sends_at_least $((12 << 20)) sums host1
check "allreduce on two hosts" sends_at_least $((6 << 20)) sums host2
finish
