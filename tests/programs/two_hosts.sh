# shellcheck shell=bash
# A second host, and the port's counters. Follows common.sh and enter_namespace.
export TMPDIR=${work:?}

# A second host, with a name of its own, lasts until the script ends. `far COMMAND` runs there.
coproc unshare --net --uts sh -c 'hostname far && echo && exec cat'
read -r -u "${COPROC[0]}"
far_pid=$COPROC_PID
"${srcdir:?}/tests/scripts/second-host" "$far_pid"

far() {
	nsenter --net --uts --target "$far_pid" "$@"
}

# bytes_sent DEVICE [OPTION...]: by all processes of this host, so far.
bytes_sent() {
	local words

	words=$("${run[@]:?}" "${@:2}" cat "/sys/class/infiniband/$1/ports/1/counters/port_xmit_data") &&
		echo $((4 * words))
}

# sends_at_least BYTES COMMAND...: shows that the command's traffic crosses the device.
sends_at_least() {
	local before after

	before=$(bytes_sent urcm0) && "${@:2}" && after=$(bytes_sent urcm0) || return
	echo "the device sent $((after - before)) bytes, and at least $1 are due"
	((after - before >= $1))
}
