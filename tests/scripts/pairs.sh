# shellcheck shell=bash
# Running the two halves of a line of programs.txt. Follows common.sh.

# for_each_pair PATTERN COMMAND...: with the fields in variables, for the lines whose names match
# PATTERN and not $except.
for_each_pair() {
	local name server client wanted stays

	while IFS=$'\t' read -r -u 3 name server client wanted stays; do
		if [[ $name =~ $1 && ! $name =~ ${except:-^$} ]]; then
			"${@:2}"
		fi
	done 3< <(grep -v '^#' "${srcdir:?}/tests/scripts/programs.txt" | sed 's/ | /\t/g')
}

# start_program LINE PREFIX...: replaces the shell. The server is host number $server_host, or 2.
start_program() {
	local line=$1 words

	line=${line/ A6/ fd77::${server_host:-2}}
	line=${line/ A/ 10.77.0.${server_host:-2}}
	read -ra words <<<"${line/ G/ ${gid_index:-0}}"
	exec timeout -k 2 "${time_limit:-60}" "${@:2}" "${words[@]}" </dev/null
}

# A server is ready once it listens by TCP or the kernel's CM, or holds a port's name and sleeps.
is_listening() {
	[[ $(ss -Htl) ]] || { [[ -e /dev/infiniband ]] && rdma resource show cm_id | grep -q LISTEN; } ||
		{ grep -q '@urcm[0-9]*/port/' /proc/net/unix && [[ $(ps -o stat= --ppid "$server_pid") == S* ]] && sleep 0.1; }
}

start_server() {
	start_program "$server" "$@" &
	server_pid=$!
	until is_listening; do
		kill -0 "$server_pid" || return
		sleep 0.01
	done
}

# end_server CLIENT_STATUS
end_server() {
	[[ $1 == 0 && -z $stays ]] || kill "$server_pid"
	wait "$server_pid" || [[ $stays ]]
}

run_client() {
	local status=0

	(start_program "$client" "$@") >"${work:?}/client" 2>&1 || status=$?
	cat "$work/client"
	((status == 0)) && grep -Eq "$wanted" "$work/client"
}

# check_pair LABEL [CLIENT_PREFIX...]: both under urcm run.
check_pair() {
	check "$name, $1" run_pair "${@:2}"
}

run_pair() {
	local status=0

	start_server "${run[@]:?}" && run_client "$@" "${run[@]}" || status=$?
	end_server $status && ((status == 0))
}
