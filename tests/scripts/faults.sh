#!/bin/bash
# urcm run --fault, by a link and by UDP.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
need rping udaddy ib_write_bw
enter_namespace

ping=("$urcm" ping --device soft --interval 0 --timeout 60)

# against SERVER_FAULTS CLIENT_FAULTS STATUS PATTERN [ARGUMENT...]: the client's debug log counts as output.
against() {
	local status=0

	start_until '^listening' env URCM_FAULT="$1" URCM_LOG=debug "${ping[@]}" --server 10.77.0.2 &&
		ends "$3" "$4" env URCM_LOG=debug "${run[@]}" ${2:+--fault "$2"} "${ping[@]}" "${@:5}" 10.77.0.2 ||
		status=1
	stop "$pid" && ((status == 0))
}

# Only a lower bound is sure.
is_delayed() {
	against delay=20ms delay=0.03s 0 '' -c 3 && awk '/round trips: least/ { ok = $5 >= 50000 } END { exit !ok }' "$work/said"
}

recovers_from_lost_rtu() {
	against "$1" "$2" 0 'round trip 5' -i 0.1 && [[ $(cat "$log" "$work/said" | grep -c ': injected') == 1 ]]
}

# Whether the first REQ is lost depends on nothing but the seed.
first_losses() {
	for seed in {1..12}; do
		URCM_LOG=debug URCM_FAULT=loss=50%,seed=$seed URCM_LINK=udp "${ping[@]}" -t 0.001 10.77.0.2 2>&1 |
			grep -m 1 -oE 'injected|IDLE -> REQ_SENT' || true
	done | uniq -c
}

repeats_choices() {
	first_losses | tee "$work/first" && (($(wc -l <"$work/first") > 1)) && first_losses | diff "$work/first" -
}

for URCM_LINK in auto udp; do
	export URCM_LINK
	check "all is lost, $URCM_LINK" against '' loss=100% 1 'injecting faults with seed=.*No answer' -t 0.3
	check "delay, $URCM_LINK" is_delayed
	check "an RTU is not sent, $URCM_LINK" recovers_from_lost_rtu '' drop=RTU
	check "an RTU is not received, $URCM_LINK" recovers_from_lost_rtu drop=rtu ''
	check "two REQs are lost, $URCM_LINK" against '' drop=REQ:2 0 'injected .2 so far.*connected' -c 0
	check "every REP is lost, $URCM_LINK" against drop=REP:all '' 1 'No answer' -t 0.5
	check "the listener rejects, $URCM_LINK" against reject=3 '' 1 'out of resources .status 3'
	check "the connector is rejected, $URCM_LINK" against '' reject=27 1 'status 27'
	check "only at first, $URCM_LINK" against reject=8:2 '' 0 'reason 8.*reason 8.*connected' -c 0
	check "data survives it all, $URCM_LINK" against loss=3%,reorder=3%,seed=1 loss=2.5%,duplicate=5%,delay=200us,seed=2 \
		0 ': injected.*: unexpected.*60 round trips' -c 60 -b 200000
	check "reordering alone, $URCM_LINK" against reorder=30% '' 0 ': unexpected.*20 round trips' -c 20 -b 500000
	check "duplicates alone, $URCM_LINK" against duplicate=100% '' 0 ': unexpected.*5 round trips'
	URCM_FAULT=delay=2ms for_each_pair '^(rping-large|udaddy|write-bw)$' check_pair "delayed, $URCM_LINK"
done
unset URCM_LINK

check "a seed repeats its choices" repeats_choices
check "a lookup is refused" ends 1 'status 2' "${run[@]}" --fault reject=28 examples/datagram 127.0.0.1
check "two options add up" ends 0 '^loss=1%,delay=2ms$' "${run[@]}" --fault loss=1% --fault delay=2ms printenv URCM_FAULT
for bad in '' loss loss=1 loss=101% loss=-1% loss=1%x 'loss=1%,' delay=2 delay=61s drop=ACK drop=REQUEST drop=RTU: \
	reject=0 reject=65536 seed=4294967296 seed=99999999999999999999999 jitter=1ms; do
	check "'$bad' is refused" ends 2 '--fault, at .*expected' "$urcm" run --fault "$bad" true
done
check "in the environment it is ignored" ends 0 "ignoring URCM_FAULT, at 'loss=x'.*a datagram" \
	env URCM_FAULT=reject=28,loss=x examples/datagram 127.0.0.1
check "not on real devices" ends 2 'only with --device soft' "$urcm" run --device real --fault loss=1% true
finish
