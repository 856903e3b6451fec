#!/bin/sh
PATH=$PATH:/usr/sbin:/sbin
if ! "${srcdir:?}/tests/in-namespace" nft add table inet faults; then
	echo "skipped: these tests drop packets with nftables, in network namespaces"
	exit 77
fi
if ! "$srcdir/tests/in-namespace" tc qdisc add dev eth0 root tbf rate 1mbit burst 4k limit 4k; then
	echo "skipped: these tests slow a link down with tc's tbf"
	exit 77
fi
exec "$srcdir/tests/in-namespace" tests/check-wire
