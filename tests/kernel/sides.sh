# shellcheck shell=bash
# Running a pair of programs between the lab's guest and its host. Follows pairs.sh. The script
# sets own_host and prefix, and both sides keep in step through files in $LAB.

await() {
	until [[ -s ${LAB:?}/$1 ]]; do sleep 0.05; done
}

serve() {
	start_server "${prefix[@]:?}" || true
	echo >"$LAB/$step.ready"
	await "$step.status"
	end_server "$(<"$LAB/$step.status")"
}

visit() {
	local status=0

	await "$step.ready"
	run_client "${prefix[@]:?}" || status=$?
	echo $status >"$LAB/$step.status"
	return $status
}

both_ways() {
	for server_host in 1 2; do
		((step += 1))
		# shellcheck disable=SC2034
		client_host=$((3 - server_host))
		if ((server_host == ${own_host:?})); then
			check "${name:?}, as the server" serve
		else
			check "${name:?}, as the client" visit
		fi
	done
}
