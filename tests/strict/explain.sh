#!/bin/bash
# urcm run --explain, --summary and --require-traffic.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
enter_namespace

says() {
	grep -E -- "$1" "$work/explained" || ! cat "$work/explained"
}

build "$srcdir/tests/strict/mistakes.c"
check "the mistakes fail as they should" ends 0 '' "${run[@]}" --explain "$work/mistakes"
cp "$work/said" "$work/explained"
while read -r pattern; do
	check "$pattern" says "$pattern"
done <<'END'
ibv_create_qp: EINVAL: max_inline_data is 5000, above the limit of 1024
ibv_post_send: EINVAL: 65 bytes are inline, and the QP's max_inline_data is 64
ibv_reg_mr: EINVAL: .*IBV_ACCESS_REMOTE_WRITE without IBV_ACCESS_LOCAL_WRITE
ibv_modify_qp: EINVAL: attr_mask lacks IBV_QP_ACCESS_FLAGS, which type UC needs from RESET to INIT
ibv_post_send: EINVAL: QP .* is in INIT, and takes no sends before RTS
ibv_modify_qp: EINVAL: .*(GRH|is_global)
ibv_modify_qp: E[A-Z]+: .*15
ibv_destroy_cq: EBUSY: the CQ is still used by 3 QP\(s\), such as QP 0x
ibv_dealloc_pd: EBUSY: the PD is still used by 3 QP\(s\), 1 MR\(s\), 0 SRQ
rdma_resolve_route: EINVAL: the id has no device yet
drops a packet: the datagram from QP .* has Q_Key 0x2, and this QP has 0x1
IBV_WC_LOC_LEN_ERR: the datagram has 8192 bytes, and the port's MTU is 1024
IBV_WC_LOC_LEN_ERR: its SGEs hold 40 bytes, and the message needs at least 48, which includes 40 for the GRH
refuses a request from QP .*: rkey 0x[0-9a-f]+ allows 4096 bytes at 0x7f00, and the WRITE ends at 0x9000
the WRITE with wr_id 0 completes with IBV_WC_REM_ACCESS_ERR: QP .* refused the rkey
1 sends and 0 receives complete with IBV_WC_WR_FLUSH_ERR: the QP is in the ERR state
IBV_WC_LOC_PROT_ERR: lkey 0x7 is not registered
IBV_WC_RNR_RETRY_EXC_ERR: QP .* has no receive posted, and rnr_retry is 1
IBV_WC_LOC_LEN_ERR: its SGEs hold 4 bytes, and the message needs at least 8$
END
check "--explain prints no change of state" ends 1 '' grep -e '->' "$work/explained"
check "the debug log has both" ends 0 'RTR -> RTS.*above the limit' env URCM_LOG=debug "${run[@]}" "$work/mistakes"
check "by default there is no explanation" ends 0 '^$' "${run[@]}" "$work/mistakes"

# The corrected twin sends 20 messages of 100 bytes, on one connection.
build "$srcdir/tests/strict/corpus/overwrites-send-buffer.c"
traffic="FIXED=1 $work/overwrites-send-buffer"
check "a summary of two processes" ends 0 'connections +4 .*sent +4000.*received +4000.*completions +0 ' \
	"${run[@]}" --summary sh -c "$traffic; $traffic"
check "a summary of errors" ends 0 'error completions +7 \(and 1 flushed\)' \
	env URCM_SUMMARY=on "${run[@]}" "$work/mistakes"
check "an inner run counts for the outer" ends 0 'sent +2000.*sent +4000' \
	"${run[@]}" --summary sh -c "$traffic; $urcm run --device soft --summary env $traffic"
check "traffic is required, and there is some" ends 0 '^$' "${run[@]}" --require-traffic sh -c "$traffic"
build "$srcdir/tests/strict/corpus/one-receive-too-many.c"
check "connecting is not traffic" ends 67 'no process moved any RDMA traffic' \
	"${run[@]}" --require-traffic "$work/one-receive-too-many"
check "the variable" ends 67 'no process moved' env URCM_REQUIRE_TRAFFIC=on "${run[@]}" true
check "the program's own failure comes first" ends 3 '' "${run[@]}" --require-traffic sh -c 'exit 3'

passes_signals_on() {
	TMPDIR=$work/tmp start_until ready "${run[@]}" --summary sh -c 'echo ready; exec sleep 60' &&
		stop "$pid" && grep 'summary' "$log" && rmdir "$work/tmp"
}

mkdir "$work/tmp"
check "a signal reaches the program, and nothing is left behind" passes_signals_on
finish
