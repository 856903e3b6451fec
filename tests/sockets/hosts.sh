#!/bin/bash
# --sockets between two hosts: servers that have only TCP or only RDMA, and a slow link.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check}/tests/scripts/common.sh"
need python3 tc
enter_namespace

start_second_host

export PYTHONDONTWRITEBYTECODE=1
python=$(python3 -c 'import sys; print(sys.executable if sys.version_info >= (3, 9) else "")')
[[ $python ]] || skip "Python is older than 3.9"
plain=("$python" "$srcdir/tests/sockets/hosts.py")
bridged=("${run[@]}" --sockets "${plain[@]}")

# falls_back HOST: to the server that has only TCP, on a far host that is as described.
falls_back() {
	check "a blocking connect to $1" "${bridged[@]}" block 7000
	check "a nonblocking connect to $1" "${bridged[@]}" do_not_block 7000
	check "a closed port of $1" "${bridged[@]}" be_refused 7009
}

start_until ready "${far[@]}" "${plain[@]}" greet 7000
falls_back "a host that answers by ICMP"

start_until ready "${far[@]}" "${plain[@]}" swallow_datagrams 4791
falls_back "a host that is silent on UDP"
stop $pid

start_until ready "${far[@]}" "${bridged[@]}" greet 7001
falls_back "a host that runs urcm"
check "a server that has both is reached by RDMA" "${bridged[@]}" use_rdma 7001

start_until ready "${far[@]}" "${run[@]}" "${plain[@]}" greet_by_rsocket 7002
check "so is one that has only rsockets" "${bridged[@]}" use_rdma 7002

# The data takes over 3 s to cross.
delivers_after_exit() {
	start_until ready "${far[@]}" "${bridged[@]}" read_streams 7003 &&
		"${bridged[@]}" write_streams 7003 && wait $pid || ! cat "$log"
}

tc qdisc add dev eth0 root tbf rate 1mbit burst 10k latency 200ms
check "what was written before an exit crosses a slow link" delivers_after_exit
finish
