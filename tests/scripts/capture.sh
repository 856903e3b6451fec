#!/bin/bash
# Wireshark, which shares no code with us, has to understand whole connections: as they cross an
# interface, and as urcm run --capture writes them.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
for program in dumpcap tshark rping; do
	command -v $program >/dev/null || skip "$program is not installed, or is not for this user to run"
done
enter_namespace

# Datagrams to the discard port mark both ends of the capture, which takes a moment to catch up.
mark() {
	until grep -qa "$1" "$work/capture"; do
		echo "$1" 2>/dev/null >/dev/udp/127.0.0.1/9 || true
		kill -0 $capturing
		sleep 0.05
	done
}

decoded() {
	tshark -r "$work/capture" -o ip.check_checksum:true -o udp.check_checksum:true \
		-Y "udp.dstport == 4791 && !icmp && !icmpv6 && ($1)" "${@:2}" 2>/dev/null
}

has() {
	[[ $(decoded "$1") ]]
}

has_none() {
	! decoded "$1" | grep .
}

: >"$work/capture"
timeout 100 dumpcap -q -i lo -f udp -w - >"$work/capture" 2>/dev/null &
capturing=$!
mark "the start"
pairs_to_capture='^(rping-large|rping-ipv6|udaddy|atomic-bw)$'
URCM_LINK=udp for_each_pair "$pairs_to_capture" check_pair captured
mark "the end"
kill $capturing
wait

check_whole_connections() {
	check "nothing is malformed, $1" has_none '_ws.malformed || !infiniband'
	check "each CM message, $1" test "$(decoded infiniband.mad -T fields -e infiniband.mad.attributeid | sort -u | xargs)" = \
		"0x0010 0x0013 0x0014 0x0015 0x0016 0x0017 0x0018"
	check "the addresses of the request, $1" has 'infiniband.cm.req.ip_cm.dip4 == 10.77.0.2 && infiniband.cm.req.serviceid.dport == 7174'
	for opcodes in 4 '6, 10' 12 '13, 16' 18 20; do
		check "opcode $opcodes, $1" has "infiniband.bth.opcode in {$opcodes}"
	done
}

check_whole_connections "on the interface"

# Now our own captures. The first holder keeps one going, for all the programs that follow to join.
rm "$work/capture"
start_until . "${run[@]}" --capture "$work/capture" sh -c 'echo holding && exec sleep 100'
plain_run=("${run[@]}")
run+=(--capture "$work/capture")
for_each_pair "$pairs_to_capture" check_pair "captured by us"
stop "$pid"
check_whole_connections "by a link"
check "the checksums are right" has_none 'ip.checksum.status == 0 || udp.checksum.status == 0'
check "tcpdump takes it for no other protocol" has_none 'udp.srcport == 49152'
check "it is private" test "$(stat -c %a "$work/capture")" = 600

# counts SENDS: each ping is two. A SEND may be repeated, but each CM packet has a PSN of its own.
counts() {
	tshark -r "$work/capture" -T fields -e ip.src -e ip.dst -e infiniband.bth.opcode \
		-e infiniband.bth.destqp -e infiniband.bth.psn -e udp.srcport >"$work/fields" &&
		[[ $(sort -u "$work/fields" | grep -cP '^10.77.0.2\t10.77.0.2\t4\t') == "$1" ]] &&
		! grep -P '\t100\t' "$work/fields" | sort | uniq -d | grep .
}

# pings CLIENTS ARGUMENT...: all at once, against a server that is started by the words in $server_run.
pings() {
	local status=0

	start_until ^listening "${server_run[@]}" "$urcm" ping --device soft --server 10.77.0.2 || return
	seq "$1" | xargs -P "$1" -I {} "${run[@]}" "$urcm" ping --device soft -i 0 -t 60 "${@:2}" 10.77.0.2 || status=1
	stop "$pid" && ((status == 0))
}

server_run=("${run[@]}")
check "eight clients at once" pings 8 -c 200 -b 6000
check "leave each packet in it once" counts 3200
server_run=("${plain_run[@]}")
check "one end alone" pings 1 -c 3
check "starts afresh, and has both directions" counts 6
URCM_LINK=udp check "by UDP" pings 1 -c 4
check "has them too" counts 8
check "the largest packet of a link" pings 1 -c 1 -b 65536
check "is cut to fit" has 'frame.len == 65580 && frame.cap_len < 65536 && infiniband.bth.opcode == 4'
# shellcheck disable=SC2016
check "programs in turn, in another directory" env -C "$work" "${plain_run[@]}" --capture capture sh -c \
	'cd / && "$0" ::1 && "$0" ::1' "$PWD/examples/datagram"
check "add to one capture" test "$(decoded 'infiniband.mad.attributeid == 0x17' | wc -l)" = 2
check "without the launcher" env URCM_CAPTURE="$work/capture" examples/multicast 10.77.0.2 239.1.1.1
check "a group is captured" has 'ip.dst == 239.1.1.1'

echo precious >"$work/notes"
mkfifo "$work/pipe"
check "another file is not overwritten" ends 125 'something other than a capture' "$urcm" run --capture "$work/notes" true
check "not by the library either" ends 0 'cannot capture.*a datagram' env URCM_CAPTURE="$work/notes" examples/datagram ::1
check "and is whole" grep -x precious "$work/notes"
check "a pipe is refused" ends 125 'not a plain file' "$urcm" run --capture "$work/pipe" true
check "so is a missing directory" ends 125 'No such file' "$urcm" run --capture "$work/no/such" true
finish
