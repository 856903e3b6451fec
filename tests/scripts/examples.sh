#!/bin/bash
# Each of examples/, without urcm run.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"

echoes() {
	local port

	start_until '^listening' examples/echo-server 127.0.0.1 0 &&
		port=$(awk '{ print $NF; exit }' "$log") &&
		ends 0 '^first$' examples/synchronous 127.0.0.1 "$port" first &&
		ends 0 '^and second$' examples/synchronous 127.0.0.1 "$port" 'and second' &&
		eventually has_seen_both_go && kill "$pid" && wait "$pid"
}

has_seen_both_go() {
	[[ $(grep -c 'has ended' "$log") == 2 ]]
}

check "ping-client and ping-server" ends 0 'ping 5: read and written back' "$srcdir/examples/demo"
check "synchronous and echo-server" echoes
check datagram ends 0 '^received: a datagram$' examples/datagram 127.0.0.1
check af-ib ends 0 'TCP: reached service 0x106.*UDP: reached service 0x111.*IB: reached service 0x13f' \
	examples/af-ib ::ffff:127.0.0.1
if "$srcdir/tests/in-namespace" true; then
	check multicast ends 0 '^received: to all members$' \
		"$srcdir/tests/in-namespace" examples/multicast 10.77.0.2 239.1.1.1
fi
if allows_hosts; then
	check "af-ib between InfiniBand hosts" ends 0 \
		'0x1061d2f at LID 2.*0x1111d2f at LID 2.*0x13f1d2f at LID 2$' \
		"${hosts[@]}" --timeout 2m --adapter infiniband 2 "$srcdir/examples/af-ib-demo" examples
	check "a replica outlives a request for which it gets no QP" ends 0 'rdma_create_qp.*version 1: x$' \
		"${hosts[@]}" --timeout 2m 2 bash -ec '
		exec 4< <(URCM_FAULT=fail=rdma_create_qp:1:EINVAL exec urcm on host2 examples/replica-server host2)
		read -r -u 4
		exec 5< <(exec examples/replica-client get host2 2>&1)
		read -r -u 5
		examples/replica-client set x host2'
	check "a replicated value outlives a partition and a crash" ends 0 \
		'version 1: first.*version 2: second.*no answer, status 124.*version 2: second$' \
		"${hosts[@]}" --timeout 2m 4 "$srcdir/examples/replica-demo" examples
else
	echo "skipped: the examples with several hosts, since this system does not let us make the hosts"
fi
finish
