#!/bin/bash
# sshd, node and nginx under urcm run --sockets, with not one TCP connection.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
need ssh ssh-keygen sshd node nginx socat jq
((EUID == 0)) || skip "sshd and nginx change their user, which needs root"
if [[ -z ${URCM_TEST_NAMESPACE:-} ]]; then
	rm -rf "$work"
	URCM_TEST_NAMESPACE=1 exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0"
fi
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/sshd
chmod 755 "$work"

sockets=("${run[@]}" --sockets)
head -c 1M /dev/urandom >"$work/data"

listens() {
	grep -q "$(printf ':%04X 00000000:0000 0A' "$1")" /proc/net/tcp && holds_port
}

is_gone() {
	! grep -q ' 0A ' /proc/net/tcp && ! holds_port
}

made_no_tcp_connection() {
	awk '$1 == "Tcp:" { count = $7 } END { exit count != 0 }' /proc/net/snmp
}

# fetches PORT: the body of an HTTP response is the data.
fetches() {
	printf 'GET /data HTTP/1.0\r\n\r\n' |
		timeout 60 "${sockets[@]}" socat -t 30 -,ignoreeof "TCP:127.0.0.1:$1" | tail -c 1M | cmp - "$work/data"
}

ssh_copies_both_ways() {
	local server status=0

	ssh-keygen -q -t ed25519 -N '' -f "$work/key"
	"${sockets[@]}" "$(command -v sshd)" -D -e -f /dev/null -h "$work/key" -o ListenAddress=127.0.0.1:7022 \
		-o AuthorizedKeysFile="$work/key.pub" -o StrictModes=no -o PidFile=none -o UsePAM=yes &
	server=$!
	eventually listens 7022 || status=1
	for _ in 1 2; do
		timeout 60 "${sockets[@]}" ssh -F /dev/null -p 7022 -i "$work/key" -o BatchMode=yes \
			-o UserKnownHostsFile="$work/hosts" -o StrictHostKeyChecking=accept-new 127.0.0.1 cat \
			<"$work/data" >"$work/copy" && cmp "$work/copy" "$work/data" || status=1
	done
	kill $server
	wait $server || true
	((status == 0)) && eventually is_gone
}

# has_only_its_listener PID: one id, and no QP.
has_only_its_listener() {
	"$urcm" ls --json | jq -e ".[] | select(.pid == $1).endpoints | map([.cm_state, .qpn]) == [[\"LISTEN\", null]]"
}

node_serves_and_leaks_nothing() {
	local server status=0

	"${sockets[@]}" node "$srcdir/tests/programs/http.js" serve "$work/data" &
	server=$!
	eventually listens 7080 &&
		timeout 120 "${sockets[@]}" node "$srcdir/tests/programs/http.js" fetch "$work/data" &&
		fetches 7080 && eventually has_only_its_listener $server || status=1
	kill $server
	wait $server || true
	((status == 0)) && eventually is_gone
}

# configure_nginx PORT...: the first serves the data, and the others pass requests on to it.
configure_nginx() {
	local port

	{
		echo "worker_processes 2; pid $work/nginx.pid; events {} http { access_log off; sendfile on;"
		printf "%s_temp_path $work/temporary;\n" client_body proxy fastcgi uwsgi scgi
		echo "server { listen 127.0.0.1:$1; root $work; }"
		for port in "${@:2}"; do
			echo "server { listen 127.0.0.1:$port; location / { proxy_pass http://127.0.0.1:$1; } }"
		done
		echo "}"
	} >"$work/nginx.conf"
}

workers() {
	xargs <"/proc/$1/task/$1/children"
}

has_two_new_workers() {
	local now

	read -ra now < <(workers "$1")
	((${#now[@]} == 2)) && [[ " $2 " != *" ${now[0]} "* && " $2 " != *" ${now[1]} "* ]]
}

nginx_daemonises_and_reloads() {
	local master old status=0

	configure_nginx 7081
	"${sockets[@]}" nginx -e "$work/nginx.log" -c "$work/nginx.conf" || return
	eventually test -s "$work/nginx.pid"
	master=$(<"$work/nginx.pid")
	eventually has_two_new_workers "$master" "" && fetches 7081 && fetches 7081 || status=1
	old=$(workers "$master")
	configure_nginx 7081 7082
	kill -HUP "$master"
	eventually has_two_new_workers "$master" "$old" && fetches 7081 && fetches 7082 || status=1
	kill "$master"
	((status == 0)) && eventually is_gone && ! grep -E 'error|alert|crit|emerg|urcm' "$work/nginx.log"
}

check "ssh to sshd" ssh_copies_both_ways
check "a node HTTP server, which is left with no ids or QPs" node_serves_and_leaks_nothing
check "nginx as a daemon with two workers, and its reload" nginx_daemonises_and_reloads
check "none of them used TCP" made_no_tcp_connection
finish
