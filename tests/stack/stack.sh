#!/bin/bash
# Our calls fit in a stack of 16 KiB, as libibverbs' and librdmacm's do.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
[[ -f $($CC -print-file-name=librdmacm.so) ]] || skip "librdmacm-dev is not installed"
[[ -z ${SANITIZER_RUNTIME:-} ]] || skip "the sanitizers give every thread a large stack"
enter_namespace
# On the wire, it takes a keepalive to notice a peer that was killed.
export URCM_KEEPALIVE_MS=2000

probes=(contract/{basics,addresses,verbs,multicast} stack/calls)
for probe in "${probes[@]}"; do
	$CC -g -D_GNU_SOURCE -pthread -Wl,--wrap=main,-z,lazy "$srcdir/tests/"{stack/small,"$probe"}.c \
		-o "$work/${probe#*/}" -lrdmacm -libverbs -ldl
done

# start NAME PROBE OPTION...: the probes mostly sleep, so they run side by side.
start() {
	"$srcdir/tests/in-namespace" "${run[@]}" "${@:3}" "$work/$2" 10.77.0.2 \
		>"$work/$2, $1.out" 2>"$work/$2, $1.log" || echo "exit status $?" >>"$work/$2, $1.out" &
}

# Status 66 is that of --strict, which finds the mistakes that the probes make on purpose.
survives() {
	[[ -s $1 ]] && ! grep -v '^exit status 66$' "$1" | grep -E 'killed by|FAILED|exit status'
}

for link in auto udp; do
	for probe in "${probes[@]#*/}"; do
		URCM_LINK=$link start "$link" "$probe"
		URCM_LINK=$link URCM_LOG=debug start "$link, watched" "$probe" \
			--strict=no-memlock --capture "$work/$probe-$link.pcap" --fault delay=1ms
	done
done
wait
for output in "$work"/*.out; do
	check "$(basename "$output" .out)" survives "$output"
done
finish
