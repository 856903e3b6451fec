#!/bin/bash
# The faults that fail a chosen call or work request, and the scale of timeouts.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
enter_namespace
build "$srcdir/tests/strict/fails-on-request.c"

# gives FAULT PATTERN [OPTION...]: the pattern sees the program's lines joined by semicolons.
gives() {
	timeout 60 "${run[@]}" --fault "$1" "${@:3}" "$work/fails-on-request" | tr '\n' ';' | tee "$work/line" &&
		grep -Eq "$2" "$work/line"
}

flushed='Work Request Flushed Error'
# The program has registered one region before the three that it tells of.
check "the Nth call" gives fail=ibv_reg_mr:3 '^region: made;region: Cannot allocate memory;region: made;(send: success;){3}'
check "as people type it" gives ' FAIL = IBV_REG_MR : 2 : einval ' '^region: Invalid argument;(region: made;){2}'
check "every call" gives fail=ibv_post_send:all:EIO 'made;(post: Input/output error;){3}sender works'
check "two calls" gives fail=ibv_reg_mr:4:1,fail=ibv_post_send:2 'region: Operation not permitted;post: Cannot allocate memory;(send: success;){2}r'
for options in '' --strict; do
	check "a send that times out $options" gives fail-send=RETRY_EXC_ERR:2 \
		"made;send: success;send: transport retry counter exceeded;send: $flushed;receive: success;sender failed;receiver works;$" $options
	check "a send that the peer refuses $options" gives fail-send=IBV_WC_REM_ACCESS_ERR:3 \
		"send: success;send: remote access error;(receive: success;){2}receive: $flushed;sender failed;receiver failed;event: local access violation" $options
	check "a receive that is too short $options" gives fail-recv=LOC_LEN_ERR:2 \
		"send: success;send: remote invalid request error;send: $flushed;receive: success;receive: local length error;receive: $flushed;sender failed;receiver failed;$" $options
done
check "the library's own calls do not count" ends 0 '^1: CA$' \
	"${run[@]}" --fault fail=ibv_open_device:all,fail=ibv_query_port:all cat /sys/class/infiniband/urcm0/node_type
check "a call of the CM" ends 255 'rdma_resolve_addr: No such device' \
	"${run[@]}" --fault fail=rdma_resolve_addr:ENODEV rping -c -a 127.0.0.1
check "an unknown call" ends 2 'expected a verbs or CM call' "${run[@]}" --fault fail=ibv_reg true
check "an unknown errno" ends 2 'expected an errno' "${run[@]}" --fault fail=ibv_reg_mr:1:EWHAT true
check "an unknown status" ends 2 "expected a completion's error status" "${run[@]}" --fault fail-send=SUCCESS true

# Unscaled, the CM would try for 69 s, and this QP for 70 s.
build "$srcdir/tests/strict/waits-for-nobody.c"
"${run[@]}" rping -s -a 127.0.0.1 &
eventually holds_port
check "a scale shortens the CM's timeouts" ends 255 UNREACHABLE \
	timeout 30 "${run[@]}" --time-scale 0.002 --fault drop=REQ:all rping -c -a 127.0.0.1
kill $!
check "and a QP's" ends 0 'retry counter exceeded' timeout 30 "${run[@]}" --time-scale 0.002 "$work/waits-for-nobody" 21
check "a scale lengthens a QP's timeout" ends 124 '^$' timeout 1 "${run[@]}" --time-scale 1000 "$work/waits-for-nobody" 12
finish
