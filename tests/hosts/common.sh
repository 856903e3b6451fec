# shellcheck shell=bash
# For the tests that use urcm hosts. Follows scripts/common.sh.

# As "${run[@]}", for urcm hosts.
hosts=(env ${SANITIZER_RUNTIME:+"LD_PRELOAD=$SANITIZER_RUNTIME" ASAN_OPTIONS=detect_leaks=0} "${urcm:?}" hosts)

# This asks without urcm, so that a broken urcm hosts is a failure and not a skip.
allows_hosts() {
	unshare --map-root-user --net --pid --fork --mount-proc sh -c 'ip link add type bridge && ip link add type veth'
}

need_hosts() {
	allows_hosts || skip "this system does not let us make namespaces with a bridge and a veth pair"
}

# enter_hosts ARGUMENT...: start this script again on host1 of urcm hosts ARGUMENT...
enter_hosts() {
	[[ -z ${URCM_TEST_HOSTS:-} ]] || return 0
	need_hosts
	rm -rf "${work:?}"
	URCM_TEST_HOSTS=1 exec "${hosts[@]}" "$@" "$0"
}

# bytes_sent DEVICE: by all processes of this host, so far.
bytes_sent() {
	local words

	words=$(cat "/sys/class/infiniband/$1/ports/1/counters/port_xmit_data") && echo $((4 * words))
}

# sends_at_least BYTES COMMAND...: shows that the command's traffic crosses this host's device.
sends_at_least() {
	local before after

	before=$(bytes_sent urcm0) && "${@:2}" && after=$(bytes_sent urcm0) || return
	echo "the device sent $((after - before)) bytes, and at least $1 are due"
	((after - before >= $1))
}
