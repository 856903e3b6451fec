#!/bin/bash
# The probes of tests/contract, built against the system's librdmacm, must print what Linux does.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
[[ -f $($CC -print-file-name=librdmacm.so) ]] || skip "librdmacm-dev is not installed"
enter_namespace

probes=$srcdir/tests/contract
for probe in basics addresses connections verbs; do
	$CC -D_GNU_SOURCE "$probes/$probe.c" -o "$work/$probe" -lrdmacm -libverbs
done

# They mostly sleep, so they run side by side, each in a namespace of its own.
runs=(basics@{127.0.0.1,::1,10.77.0.2,fd77::2,fe80::2%eth0} {addresses,connections,verbs}@10.77.0.2)
for one in "${runs[@]}"; do
	"$srcdir/tests/in-namespace" "${run[@]}" "$work/${one%@*}" "${one#*@}" >"$work/$one" 2>&1 &
done
wait
for one in "${runs[@]}"; do
	check "$one" diff "$probes/${one%@*}.expected" "$work/$one"
done
finish
