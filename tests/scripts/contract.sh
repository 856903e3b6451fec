#!/bin/bash
# The probes of tests/contract, built against the system's librdmacm, must print what Linux does.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
[[ -f $($CC -print-file-name=librdmacm.so) ]] || skip "librdmacm-dev is not installed"
enter_namespace
# On the wire, it takes a keepalive to notice a peer that was killed.
export URCM_KEEPALIVE_MS=10000

probes=$srcdir/tests/contract
for probe in basics addresses connections verbs multicast sockets; do
	$CC -D_GNU_SOURCE "$probes/$probe.c" -o "$work/$probe" -lrdmacm -libverbs
done

# The output recorded on Linux, except where we follow adapters and Soft-RoCE does not.
expected_of() {
	sed '/^receive_too_small /s/remote operation error/remote invalid request error/' "$probes/$1.expected"
}

# They mostly sleep, so they run side by side, each in a namespace of its own.
runs=(basics@{127.0.0.1,::1,10.77.0.2,fd77::2,fe80::2%eth0} {addresses,connections,verbs,multicast,sockets}@10.77.0.2)
for one in "${runs[@]}"; do
	for link in auto udp; do
		URCM_LINK=$link "$srcdir/tests/in-namespace" "${run[@]}" "$work/${one%@*}" "${one#*@}" >"$work/$one-$link" 2>&1 ||
			echo "exit status $?" >>"$work/$one-$link" &
	done
done
wait
for one in "${runs[@]}"; do
	for link in auto udp; do
		check "$one, URCM_LINK=$link" diff <(expected_of "${one%@*}") "$work/$one-$link"
	done
done
finish
