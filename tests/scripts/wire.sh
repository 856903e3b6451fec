#!/bin/sh
PATH=$PATH:/usr/sbin:/sbin
if ! "${srcdir:?}/tests/in-namespace" nft add table inet faults; then
	echo "skipped: these tests drop packets with nftables, in network namespaces"
	exit 77
fi
exec "$srcdir/tests/in-namespace" tests/check-wire
