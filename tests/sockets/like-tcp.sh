#!/bin/bash
# Programs see under --sockets what they see on TCP, and none of their connections is TCP's.
# SEEDS="FIRST COUNT" chooses the random sequences.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check}/tests/scripts/common.sh"
need python3
enter_namespace

export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$srcdir/tests/sockets
python=$(python3 -c 'import sys; print(sys.executable if sys.version_info >= (3, 9) else "")')
[[ $python ]] || skip "Python is older than 3.9"
"$python" -c 'import calls; exit(not calls.NUMBERS)' || skip "calls.py lacks this machine's system call numbers"
read -r first count <<<"${SEEDS:-1 12}"

tcp_connections() {
	awk '$1 == "Tcp:" { count = $7 } END { print count }' /proc/net/snmp
}

by_rdma() {
	local before

	before=$(tcp_connections)
	"${run[@]}" --sockets "$python" "$@" || return
	(($(tcp_connections) == before)) || ! echo "a connection was made by TCP"
}

# passes_both_ways SCRIPT ARGUMENT...
passes_both_ways() {
	"$python" "$PYTHONPATH/$1" "${@:2}" || ! echo "that was on TCP" || return
	by_rdma "$PYTHONPATH/$1" "${@:2}"
}

sequences_agree() {
	"$python" "$PYTHONPATH/differential.py" record "$work" "$first" "$count" &&
		by_rdma "$PYTHONPATH/differential.py" replay "$work" "$first" "$count"
}

if [[ -z ${SEEDS:-} ]]; then
	for name in $("$python" "$PYTHONPATH/scenarios.py"); do
		check "${name//_/ }" passes_both_ways scenarios.py "$name"
	done
	check "a late answer is not taken for a refusal" \
		env URCM_CHAOS=2 "${run[@]}" --sockets "$python" "$PYTHONPATH/scenarios.py" a_listener_may_close_once_it_has_accepted
	check "epoll, on a connection that has long been busy" passes_both_ways busy.py
	check "signals and cancellation" "${run[@]}" --sockets tests/check-bridged
fi
check "$count random sequences, from seed $first" sequences_agree
finish
