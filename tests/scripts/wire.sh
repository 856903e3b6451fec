#!/bin/bash
PATH=$PATH:/usr/sbin:/sbin
if ! "${srcdir:?}/tests/in-namespace" nft add table inet faults; then
	echo "skipped: these tests drop packets with nftables, in network namespaces"
	exit 77
fi
if ! "$srcdir/tests/in-namespace" tc qdisc add dev eth0 root tbf rate 1mbit burst 4k limit 4k; then
	echo "skipped: these tests slow a link down with tc's tbf"
	exit 77
fi
suite=("$srcdir/tests/in-namespace" tests/check-wire)
[[ -z ${CK_RUN_CASE:-} ]] || exec "${suite[@]}"

# These mostly wait for timers, so each runs beside the rest. Every test makes its own hosts.
waiters=(by_default_a_stopped_peer_keeps_its_idle_connection_until_it_is_killed
	a_hundred_megabytes_arrive_intact_through_loss)
pids=() status=0
for name in "${waiters[@]}"; do
	CK_RUN_CASE=$name "${suite[@]}" &
	pids+=($!)
done
CK_EXCLUDE_TAGS=${waiters[*]} "${suite[@]}" || status=1
for pid in "${pids[@]}"; do
	wait "$pid" || status=1
done
exit $status
