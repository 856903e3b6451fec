#!/bin/bash
# What urcm ls and urcm run --timeout say of programs that are stuck, and how the timeout ends them.
# shellcheck source=tests/scripts/common.sh
# shellcheck disable=SC2016
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
need jq python3
enter_namespace

build "$srcdir/tests/supervisor/stuck.c"
mkdir "$work/ways"
for way in no_receive peer_{in_init,gone,elsewhere,stopped} lost_wake_up unarmed {cq,async}_event both_receive unfetched unanswered busy; do
	ln -s ../stuck "$work/ways/$way"
done
all_ways=(sh -c 'for way in "$0"/*; do "$way" & done; wait' "$work/ways")

# in_time COMMAND...: a slow machine gets more $time for its run, until the command succeeds.
in_time() {
	for time in 500ms 2s 8 0.5m; do
		! "$@" || return 0
	done
	false
}

# times_out PATTERN ARGUMENT...: for urcm run.
times_out() {
	ends 124 "$1" "${run[@]}" --timeout "$time" "${@:2}"
}

# qp WAY: a pattern for one of that program's QPs.
qp() {
	echo "QP 0x[0-9a-f]+ of process [0-9]+ \($1\)"
}

unanswered="(waits|has waited .* s) for an answer to its SEND with wr_id 0 from"
sentences=(
	"$(qp no_receive) has waited [0-9.]+ s for a receive on $(qp no_receive), which has none posted.*RNR.*"
	"$(qp peer_in_init) $unanswered $(qp peer_in_init), which is in INIT.*"
	"$(qp peer_gone) $unanswered QP 0x[0-9a-f]+, which is gone.*"
	".*peer_gone. has ended, and its parent has not waited for it"
	"$(qp peer_elsewhere) $unanswered .*, which is connected to another QP.*"
	"$(qp peer_stopped) $unanswered $(qp peer_stopped), which is stopped"
	"$(qp async_event) is in SQD.*"
	"CQ .*lost_wake_up.* already held 1 unpolled completion, and a thread sleeps.*lost wake-up.*"
	"CQ .*unarmed. is not armed, but a thread sleeps.*1 unpolled completion"
	".*cq_event. has not fetched 1 completion event of CQ [0-9]+"
	".*async_event. has not fetched 1 asynchronous event"
	".*unfetched. waits for an answer to its connection request to 127.0.0.1:.* has not fetched it.*"
	".*unanswered. waits for an answer .* has neither accepted nor rejected it"
	"$(qp both_receive) and its peer, .* are both waiting to receive.*"
	"$(qp busy) has waited .* none posted.*"
	".*busy. is still making progress on 2 endpoints"
)

explains_each_way() {
	local sentence

	times_out '' --report "$work/report" "${all_ways[@]}" || return
	for sentence in "${sentences[@]}"; do
		grep -qxE "  $sentence" "$work/said" || ! echo "missing: $sentence" || return
	done
}

check "each way of being stuck is explained" in_time explains_each_way
check "a pair of QPs is named once" test "$(grep -c both_receive "$work/said")" = 1
check "busy QPs are not blamed" test "$(grep -c '(busy)' "$work/said")" = 2
check "only one wake-up was lost" test "$(grep -c 'lost wake-up' "$work/said")" = 1
check "the report has the sentences" jq -e '.status == 124 and .timed_out and any(.waits[]; test("none posted"))' "$work/report"
check "no process is left" ends 0 '^\[\]$' "$urcm" ls --json

# lists WAY FILTER
lists() {
	"$urcm" ls --json | jq -e ".[] | select(.name == \"$1\") | $2"
}

start_until stuck "${run[@]}" --timeout 10m "${all_ways[@]}"
check "ls: a request without a receive" eventually lists no_receive \
	'any(.endpoints[]; .waits_for == "RNR" and .outstanding_sends == 1 and .posted_receives == 0 and .waited_ms > 0)'
check "ls: one without an answer" eventually lists peer_in_init 'any(.endpoints[]; .waits_for == "ACK")'
check "ls: receives" eventually lists both_receive '.endpoints | map([.posted_receives, .waits_for]) == [[1, null], [1, null]]'
check "ls: CQs" eventually lists lost_wake_up \
	'(.cqs | map([.unpolled_completions, .armed, .sleepers]) == [[0, null, 0], [1, "yes", 1]]) and .cqs[1].cq == .endpoints[0].recv_cq'
check "ls: a CM event" eventually lists unfetched \
	'.unfetched_events == [{kind: "cm", count: 1, oldest: "RDMA_CM_EVENT_CONNECT_REQUEST", cq: null}]'
check "ls: a completion event" eventually lists cq_event '.unfetched_events[0].kind == "completion"'
check "ls: an asynchronous event" eventually lists async_event '.unfetched_events[0].kind == "async"'
check "ls: as tables" eventually ends 0 'SENDS +RECVS +WAITS.* 1 +0 +RNR.*has not fetched.*UNPOLLED.*unarmed +[0-9]+ +1 +no +1' "$urcm" ls
check "another run's processes are left out" in_time times_out $'s\n  no process of the run [^\n]*\n  process [0-9]+ .sleep. has not ended either$' sleep 600
check "a signal is passed on" stop "$pid"
check "so is the terminal's hang-up" ends 0 '^1$' \
	python3 "$srcdir/tests/supervisor/hang_up.py" "${run[@]}" --summary sh -c 'echo ready; exec sleep 20'
check "and an alarm that was set before urcm started" ends $((128 + 14)) '' \
	python3 -c 'import os, signal, sys; signal.alarm(1); os.execvp(sys.argv[1], sys.argv[1:])' "${run[@]}" --summary sleep 20
check "and the processes that it leaves are ended" ends 0 '^\[\]$' "$urcm" ls --json

ends_an_escaper() {
	in_time times_out '^[0-9]+' sh -c '(setsid sh -c "trap \"\" TERM; echo \$\$; exec sleep 600" &); sleep 600' &&
		[[ ! -e /proc/$(head -n 1 "$work/said") ]]
}

spares_an_earlier_child() {
	ends 124 timeout sh -c 'sleep 600 & echo $! >"$0"; exec "$@"' "$work/pid" "${run[@]}" --timeout 1ms sleep 600 &&
		! grep "process $(<"$work/pid") " "$work/said" && kill "$(<"$work/pid")"
}

check "a daemon that ignores SIGTERM is ended" ends_an_escaper
check "a child of the shell that has become urcm is not" spares_an_earlier_child
check "a run that ends in time keeps its status" ends 3 '^$' "${run[@]}" --timeout ' 1 H' sh -c 'exit 3'
for time in 0 '' s 5x -1 1e3 1001h; do
	check "the time '$time'" ends 2 'expected a time' "${run[@]}" --timeout "$time" true
done
finish
