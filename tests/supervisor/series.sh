#!/bin/bash
# urcm run --repeat and --sweep.
# shellcheck source=tests/scripts/common.sh
# shellcheck disable=SC2016
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
need jq

build "$srcdir/tests/supervisor/careless.c"
PATH=$PWD:$PATH
cd "$work"
ulimit -c 0

# repeats_with FILTER STATUS PATTERN: run the command that the filter finds in the report.
repeats_with() {
	ends "$2" "$3" env LD_PRELOAD="${SANITIZER_RUNTIME:-}" ASAN_OPTIONS=detect_leaks=0:handle_segv=0 sh -c "$(jq -r "$1" report)"
}

check "each run has the next seed" ends 0 $'^4294967295\n0\n1\nurcm: --repeat: no run of 3 failed' \
	"${run[@]}" --repeat 3 --chaos=4294967295 printenv URCM_CHAOS
check "the first is drawn" ends 0 $'^[0-9]+\n[0-9]+\n.*with seeds' "${run[@]}" --repeat=2 printenv URCM_CHAOS
check "unless chaos is off" ends 0 $'^off\noff\n' "${run[@]}" --repeat 2 --chaos=off printenv URCM_CHAOS
check "the first failure ends the series" ends 5 $'^7 it\'s\n8 it\'s\nurcm: --repeat: run 2 of 9 failed.*\n  urcm run --device soft --chaos=8 --strict --report report sh ' \
	"${run[@]}" --chaos=7 --strict --repeat 9 --report report sh -c 'echo $URCM_CHAOS "$0"; [ $URCM_CHAOS != 8 ] || exit 5' "it's"
check "the report is that of the failure" jq -e '.runs == 2 and .seed == 8 and .status == 5' report
check "its command repeats it" repeats_with .repeat_command 5 $'^8 it\'s\n'
check "a run's leftovers end before the next" "${run[@]}" --repeat 2 \
	sh -c '[ ! -e pid ] || [ ! -e /proc/$(cat pid) ] || exit; sleep 600 & echo $! >pid'

stops_when_asked() {
	start_until started "${run[@]}" --repeat 1000 sh -c 'trap "exit 0" TERM; echo started; sleep 600 & wait' &&
		stop "$pid" && grep 'run 1 of 1000 was interrupted' "$log"
}

check "SIGTERM ends the series, even if the program succeeds" stops_when_asked
for count in 0 -1 2x ''; do
	check "the count '$count'" ends 2 'expected a number from 1' "${run[@]}" --repeat "$count" true
done

# A slow machine gets more time, until only the run that does hang is taken for one.
sweeps_careless() {
	local time

	for time in 1 5 30; do
		! ends 1 'failing 6 calls.*2 of 6 runs' "${run[@]}" --sweep --timeout $time --report report ./careless || return 0
	done
	false
}

check "a sweep" sweeps_careless
# A sanitizer turns the crash into an abort.
check "it names the hang and the crash" grep -zE 'a hang with fail=ibv_create_cq:1.*a crash with fail=ibv_alloc_pd:2: (Segm|Abort)' said
check "so does its report" jq -e '.runs == 7 and (.sweep | map(.result) == ["hang", "crash"])' report
check "its command repeats the crash" repeats_with '.sweep[1].repeat_command | sub("--timeout [0-9]+"; "")' 139 ''
check "a program that copes passes" ends 0 '0 of 6 runs' env FIXED=1 "${run[@]}" --sweep --timeout 1m ./careless
check "a sweep is not repeated" ends 2 'cannot be combined' "${run[@]}" --repeat 2 --sweep true
check "a sweep of a program that fails anyway" ends 4 'has to succeed first' "${run[@]}" --sweep sh -c 'exit 4'
check "or that uses no RDMA" ends 1 'made no set-up call' "${run[@]}" --sweep true
finish
