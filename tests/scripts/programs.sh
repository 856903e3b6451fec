#!/bin/bash
# Runs the pairs of programs.txt under urcm run.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
for program in rping ibv_rc_pingpong ib_send_bw; do
	command -v $program >/dev/null || skip "$program is not installed (rdmacm-utils, ibverbs-utils, perftest)"
done
enter_namespace

# A server is ready once it listens by TCP, or holds a port's name and has gone to sleep.
await_server() {
	for _ in {1..2000}; do
		[[ -z $(ss -Htl) ]] || return 0
		if grep -q '@urcm[0-9]*/port/' /proc/net/unix && [[ $(ps -o stat= --ppid "$1") == S* ]]; then
			sleep 0.1
			return 0
		fi
		sleep 0.01
	done
	return 1
}

pair() {
	local server client wanted=$3 stays=$4 pid status=0

	read -ra server <<<"${1/ A/ 10.77.0.2}"
	read -ra client <<<"${2/ A/ 10.77.0.2}"
	timeout -k 2 60 "${run[@]}" "${server[@]}" </dev/null &
	pid=$!
	await_server $pid && timeout -k 2 60 "${run[@]}" "${client[@]}" >"$work/client" 2>&1 </dev/null || status=$?
	cat "$work/client"
	[[ $status == 0 && -z $stays ]] || kill $pid
	wait $pid || [[ $stays ]] || status=1
	((status == 0)) && grep -Eq "$wanted" "$work/client"
}

describes_device() {
	"${run[@]}" ibv_devinfo -v | grep -E 'GID\[ *0\]:\s+::ffff:10.77.0.2, RoCE v2'
}

while IFS=$'\t' read -r name server client wanted stays; do
	check "$name" pair "$server" "$client" "$wanted" "$stays"
done < <(grep -v '^#' "$srcdir/tests/scripts/programs.txt" | sed 's/ | /\t/g')
check ibv_devinfo describes_device
finish
