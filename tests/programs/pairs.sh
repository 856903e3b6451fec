#!/bin/bash
# The pairs of pairs.txt under urcm run: by a link, by UDP on one host, and between two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
need mckey qperf fio fi_pingpong ucx_perftest
enter_namespace
pairs=$srcdir/tests/programs/pairs.txt

# Its transports are limited to those of verbs, and the log shows QPs of ours at work.
ucx_uses_device() {
	"${run[@]}" ucx_info -d | grep -A1 'Transport: rc_verbs' | grep 'Device: urcm0:1' &&
		URCM_LOG=debug run_pair env && grep 'urcm.*RTR -> RTS' "$work/client"
}

for_each_pair '^ucx$' check "UCX uses the device" ucx_uses_device
check_pairs_each_way
finish
