# shellcheck shell=bash
# For the test scripts, which run in the build directory with $srcdir set.
set -euo pipefail
: "${srcdir:?}"

PATH=$PATH:/usr/sbin:/sbin
urcm=$PWD/urcm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
suite=$(basename "$0" .sh) passed=0 failed=0

skip() {
	echo "skipped: $*"
	exit 77
}

need() {
	local program

	for program; do
		command -v "$program" >/dev/null || skip "$program is not installed; see docs/testing.md"
	done
}

# Repeat a command until it succeeds. Only a hang takes as long as the limit.
eventually() {
	local limit=$((SECONDS + 60))

	until "$@"; do
		((SECONDS < limit)) || return
		sleep 0.02
	done
}

holds_port() {
	grep -q '@urcm[0-9]*/port/' /proc/net/unix
}

# Start this script again in a network namespace of its own.
enter_namespace() {
	[[ -z ${URCM_TEST_NAMESPACE:-} ]] || return 0
	rm -rf "$work"
	URCM_TEST_NAMESPACE=1 exec "$srcdir/tests/in-namespace" "$0"
}

# Put "${run[@]}" in front of a command to run it on the software device. If the library has a
# sanitizer, that sanitizer's runtime must be loaded first.
run=("$urcm" run --device soft)
if [[ ${SANITIZER_RUNTIME:-} ]]; then
	# shellcheck disable=SC2034
	run=(env "LD_PRELOAD=$SANITIZER_RUNTIME" ASAN_OPTIONS=detect_leaks=0 "$urcm" run --device soft)
fi

# check NAME COMMAND...
check() {
	if "${@:2}" >"$work/output" 2>&1; then
		grep '^skipped: ' "$work/output" || true
		((passed += 1))
	else
		echo "FAIL  $1"
		sed 's/^/        /' "$work/output" | tail -n 40
		((failed += 1))
	fi
}

# ends STATUS OUTPUT_PATTERN COMMAND...
ends() {
	local status=0

	"${@:3}" >"$work/said" 2>&1 || status=$?
	cat "$work/said"
	[[ $status == "$1" && $(<"$work/said") =~ $2 ]]
}

# start_until PATTERN COMMAND...: start the command in the background, and return once it has printed
# a line that matches. Its id is in $pid and its output in the file $log. It ends with the script.
start_until() {
	log=$(mktemp -p "$work")
	setpriv --pdeathsig KILL "${@:2}" >"$log" 2>&1 &
	pid=$!
	eventually has_spoken "$1"
	grep -qE "$1" "$log" || ! cat "$log"
}

# stop PID: end a server with SIGTERM. Fails if it had already ended, or ends in another way.
stop() {
	local status=0

	kill "$1" || return
	wait "$1" || status=$?
	((status == 128 + 15))
}

has_spoken() {
	grep -qE "$1" "$log" || ! kill -0 "$pid"
}

finish() {
	echo "$suite: $passed passed, $failed failed"
	((failed == 0 && passed > 0))
}

# Make a second host, which ends with the script. "${far[@]}" COMMAND then runs a command there.
start_second_host() {
	coproc unshare --net sh -c 'echo && exec cat'
	read -r -u "${COPROC[0]}"
	# shellcheck disable=SC2034 # the caller uses it
	far=(nsenter --net --target "$COPROC_PID")
	"$srcdir/tests/scripts/second-host" "$COPROC_PID"
}
