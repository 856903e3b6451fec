#!/bin/bash
# Unmodified TCP servers and clients under urcm run --sockets.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
need socat python3
enter_namespace

sockets=(timeout 60 "${run[@]}" --sockets)
head -c 1M /dev/urandom >"$work/data"

# counter PROTOCOL NAME: of this namespace.
counter() {
	awk -v protocol="$1:" -v name="$2" '$1 == protocol && column { print $column }
		$1 == protocol { for (i = 2; i <= NF; i++) if ($i == name) column = i }' /proc/net/{snmp,netstat}
}

is_data() {
	cmp - "$work/data"
}

echoes() {
	"${sockets[@]}" socat -t 30 - TCP:10.77.0.2:7000 <"$work/data" | is_data
}

fetches_by_python() {
	"${sockets[@]}" python3 -c 'import sys, urllib.request as web
sys.stdout.buffer.write(web.urlopen("http://10.77.0.2:7000/data", timeout=30).read())' | is_data
}

# serves CLIENT SERVER...: two clients at once and then a third, with not one TCP segment.
serves() {
	local segments server first status=0

	segments=$(counter Tcp OutSegs)
	"${sockets[@]}" "${@:2}" &
	server=$!
	eventually holds_port || status=1
	$1 &
	first=$!
	$1 && wait $first && $1 || status=1
	stop $server || status=1
	((status == 0 && $(counter Tcp OutSegs) == segments))
}

# Three copies of the data, there and back.
crosses_the_wire() {
	local before

	before=$(counter IpExt InOctets)
	URCM_LINK=udp serves "$@" && (($(counter IpExt InOctets) - before >= 6 << 20))
}

# falls_back_to_tcp SOCAT_OPTIONS
falls_back_to_tcp() {
	timeout 60 socat TCP-LISTEN:7000,reuseaddr PIPE &
	eventually grep -q ':1B58 ' /proc/net/tcp && "${sockets[@]}" socat -t 30 - "TCP:10.77.0.2:7000$1" <<<hello | grep hello && wait $!
}

takes_tcp_clients() {
	"${sockets[@]}" socat TCP-LISTEN:7000,reuseaddr PIPE &
	eventually holds_port && timeout 60 socat -t 30 - TCP:10.77.0.2:7000 <<<hello | grep hello && wait $!
}

echo_server=(python3 "$srcdir/tests/programs/echo_server.py")
forking=(socat -t 30 "TCP-LISTEN:7000,reuseaddr,fork" EXEC:cat)

check "socat, which forks and execs" serves echoes "${forking[@]}"
check "socat, giving the socket itself to cat" serves echoes socat TCP-LISTEN:7000,reuseaddr,fork EXEC:cat,nofork
check "Python's asyncio, which uses epoll" serves echoes "${echo_server[@]}" asyncio
for way in edge-triggered poll select threads pre-forked; do
	check "a server that is $way" serves echoes "${echo_server[@]}" $way
done
check "Python's web server and client" serves fetches_by_python python3 -m http.server -b 10.77.0.2 -d "$work" 7000
check "a forking server's data crosses the wire" crosses_the_wire echoes "${forking[@]}"
check "and an epoll server's" crosses_the_wire echoes "${echo_server[@]}" asyncio
check "a blocking connect falls back to TCP" falls_back_to_tcp ""
check "a listener takes TCP clients too" takes_tcp_clients
finish
