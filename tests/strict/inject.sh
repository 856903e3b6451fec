#!/bin/bash
# urcm inject: the events and completions that each fault gives a running program.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
enter_namespace
build "$srcdir/tests/strict/victim.c"

# sees COMMAND PATTERN: the victim's answer is left in $answer.
sees() {
	echo "$1" >&"${victim[1]}" && read -r -t 30 -u "${victim[0]}" answer &&
		echo "$1: $answer" && [[ $answer =~ $2 ]]
}

inject() {
	"$urcm" inject "$pid" "$1"
}

# with_victim TEST [OPTION...]: its receiving QP's number is in $qpn.
with_victim() {
	local status=0

	coproc victim { exec "${run[@]}" "${@:2}" "$work/victim"; }
	pid=$!
	sees pair 0x && qpn=${answer% *} && sees write ^success && "$1" || status=$?
	kill -KILL "$pid"
	wait "$pid" || true
	return $status
}

port_goes_down_and_up() {
	inject port-down && sees events '^port error;$' && sees write 'retry counter exceeded' &&
		sees pair 0x && sees write 'retry counter exceeded' &&
		inject port-up=urcm0 && sees events '^port active;$' && sees pair 0x && sees write ^success
}

connection_waits_for_port() {
	inject port-down && sees connect '' && sees wait 'no event' && inject port-up && sees cm CONNECT_REQUEST
}

device_fails() {
	inject fatal && sees events '^local catastrophic error; receive: Work Request Flushed Error;$' &&
		sees write Flushed && sees pair 0x && sees write ^success
}

device_is_removed() {
	inject remove && sees events 'catastrophic.*Flushed' && sees cm DEVICE_REMOVAL &&
		ends 1 'no such device' inject port-up
}

address_changes() {
	inject addr-change && sees cm ADDR_CHANGE && sees write ^success
}

one_qp_fails() {
	inject "qp-error=$qpn" && sees events '^local work queue catastrophic error; receive: .*Flushed Error;$' &&
		sees write 'retry counter exceeded'
}

one_connection_is_cut() {
	local first=$qpn

	sees pair 0x && qpn=${answer% *} && inject "cut=$first" && sees write ^success &&
		inject "cut=$qpn" && sees events '^$' && sees write 'retry counter exceeded'
}

cut_qp_sends_nothing() {
	sees pair 0x && inject "cut=${answer#* }" && sees send 'retry counter exceeded' && sees events '^$'
}

rates_change() {
	inject delay=20ms && sees write '^success after ([4-9][0-9]|[0-9]{3,}) ms' &&
		inject loss=100% && sees write 'retry counter exceeded' &&
		inject none && sees pair 0x && sees write ^success
}

neighbour_changes() {
	sees connect '' && sees cm CONNECT_REQUEST && inject unreachable && sees cm UNREACHABLE && sees write ^success
}

chosen_request_fails() {
	inject fail-send=RNR_RETRY_EXC_ERR:2 && sees write ^success && sees write '^RNR retry' && sees write Flushed
}

chosen_call_fails() {
	inject fail=ibv_post_send:2:EIO && sees write ^success && sees write '^Input/output error' && sees write ^success
}

mistakes_are_named() {
	ends 1 'no such QP' inject qp-error=1 && ends 1 'no such device' inject fatal=mlx5_0 &&
		kill -STOP "$pid" && eventually grep -q '^State:.T' "/proc/$pid/status" &&
		ends 1 'it is stopped' inject fatal
}

for test in port_goes_down_and_up connection_waits_for_port device_fails device_is_removed \
	address_changes one_qp_fails one_connection_is_cut cut_qp_sends_nothing rates_change \
	neighbour_changes chosen_request_fails chosen_call_fails mistakes_are_named; do
	check "$test" with_victim "$test"
done
check "through urcm run --strict" with_victim device_fails --strict
check "a process without the device" ends 1 'not using the software device' "$urcm" inject $$ fatal
check "no such process" ends 1 'No such process' "$urcm" inject 2147483647 fatal
check "an unknown fault" ends 2 "'melt': expected port-down" "$urcm" inject $$ melt
check "a bad QP number" ends 2 'expected = and a QP number' "$urcm" inject $$ cut=0x1000000
finish
