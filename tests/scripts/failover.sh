#!/bin/bash
# Two hosts share two networks. With URCM_FAILOVER=on, rping and a checked stream must outlive the
# cutting of each link in turn.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
need rping tshark
enter_namespace

start_second_host

# The first of our other addresses leads nowhere, so the search has to pass over it.
ip link add stub type veth peer name stub-end
ip addr add 10.79.0.2/24 dev stub
ip link set stub-end up
ip link set stub up
ip link add eth1 type veth peer name far1 netns "$COPROC_PID"
ip addr add 10.78.0.2/24 dev eth1
"${far[@]}" ip addr add 10.78.0.1/24 dev far1
ip link set eth1 up
"${far[@]}" ip link set far1 up

# A link that has just come back must not wait a second for ARP.
for link in eth0 eth1; do ip ntable change name arp_cache dev $link retrans 20; done
for link in far far1; do "${far[@]}" ip ntable change name arp_cache dev $link retrans 20; done

# set_link CUT up|down: cuts go from link to link, and each is made at either end in turn.
set_link() {
	local names=(eth0 eth1 far far1)

	if (($1 % 4 < 2)); then
		ip link set "${names[$1 % 4]}" "$2"
	else
		"${far[@]}" ip link set "${names[$1 % 4]}" "$2"
	fi
}

has_grown() {
	(($(stat -c %s "$1") > $2))
}

# flows LOG: whether it grows within 4 s, which allows for a lost ARP request on a busy machine. The
# first output may be from before the cut.
flows() {
	local size deadline=$((${EPOCHREALTIME/./} + 4000000))

	for _ in 1 2 3; do
		size=$(stat -c %s "$1")
		until sleep 0.02 && has_grown "$1" "$size"; do
			((${EPOCHREALTIME/./} < deadline)) || ! tail -n 5 "$1" || return
		done
	done
}

# start NAME PATTERN COMMAND...: like start_until, with standard output alone in the file $work/NAME.
start() {
	# shellcheck disable=SC2016
	start_until "$2" sh -c 'exec "$@" >"$0"' "$work/$1" "${@:3}"
}

survive_cuts() {
	local cut status=0

	for cut in {0..19}; do
		set_link "$cut" down
		flows "$work/stream" && flows "$work/rping" || status=1
		set_link "$cut" up
		((status == 0)) || ! echo "at cut $cut" || return
	done
}

stream_ends_well() {
	kill "$stream_client" && wait "$stream_client" && wait "$stream_server" &&
		[[ $(tail -n 1 "$work/stream") =~ [1-9][0-9]*\ rounds ]]
}

decodes() {
	tshark -r "$work/capture" -Y "infiniband.mad.attributeid == $1 && !_ws.malformed" 2>/dev/null | grep "$2"
}

stalls_at_a_cut() {
	set_link 0 down
	! flows "$work/rping"
}

export URCM_FAILOVER=on URCM_LOG=debug
armed='loaded the alternate path'
start_until listening "${far[@]}" tests/stream server 10.77.0.1
stream_server=$pid
start stream "$armed" tests/stream client 10.77.0.1
stream_client=$pid
start_until LISTENING "${far[@]}" "${run[@]}" rping -s -a 10.77.0.1 -V
start rping "$armed" "${run[@]}" stdbuf -oL rping -c -a 10.77.0.1 -V -v
rping_client=$pid

check "both outlive ten cuts of each link" survive_cuts
check "the stream has lost and repeated nothing" stream_ends_well
tail -n 1 "$work/stream"
check "rping has found no wrong byte" stop "$rping_client"

start_until LISTENING "${far[@]}" "${run[@]}" rping -s -a 10.77.0.1 -p 7175
start_until "$armed" "${run[@]}" --capture "$work/capture" rping -c -a 10.77.0.1 -p 7175
stop $pid
check "tshark decodes LAP" decodes 0x19 LoadAlternatePath
check "tshark decodes APR" decodes 0x1a AlternatePathResponse

URCM_FAILOVER=off start_until LISTENING "${far[@]}" "${run[@]}" rping -s -a 10.77.0.1 -p 7176
start rping 'no failover.* lacks URCM_FAILOVER=on' "${run[@]}" stdbuf -oL rping -c -a 10.77.0.1 -p 7176 -v
check "a peer without the setting still connects" flows "$work/rping"
check "and then a cut stops the traffic" stalls_at_a_cut
finish
