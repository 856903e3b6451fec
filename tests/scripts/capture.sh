#!/bin/bash
# Wireshark, which shares no code with us, has to understand a whole connection.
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
	tshark -r "$work/capture" -Y "udp.dstport == 4791 && !icmp && !icmpv6 && ($1)" 2>/dev/null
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
URCM_LINK=udp for_each_pair '^(rping-large|rping-ipv6|udaddy|atomic-bw)$' check_pair captured
mark "the end"
kill $capturing
wait

check "nothing is malformed" has_none '_ws.malformed || !infiniband'
for attribute in 0x10 0x13 0x14 0x15 0x16 0x17 0x18; do
	check "CM message $attribute" has "infiniband.mad.attributeid == $attribute"
done
check "the addresses of the request" has 'infiniband.cm.req.ip_cm.dip4 == 10.77.0.2 && infiniband.cm.req.serviceid.dport == 7174'
check "send, write, read and atomic" test "$(decoded 'infiniband.bth.opcode in {4, 6, 12, 13, 18, 20}' |
	grep -oE 'RC [A-Za-z ]+' | sort -u | wc -l)" = 6
finish
