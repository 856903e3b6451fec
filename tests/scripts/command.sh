#!/bin/bash
# The urcm command, from the build tree and installed.
# shellcheck source=tests/scripts/common.sh
# shellcheck disable=SC2016
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"

keeps_pid() {
	"${run[@]}" sh -c 'echo $$' >"$work/pid" &
	wait $! && [[ $(<"$work/pid") == "$!" ]]
}

draws_a_seed() {
	ends 0 $'--chaos=([0-9]+)\n([0-9]+)$' "$@" printenv URCM_CHAOS && [[ ${BASH_REMATCH[1]} == "${BASH_REMATCH[2]}" ]]
}

# It does no more than load our library and use it.
build_program() {
	$CC -x c - -o "$work/program" "$@" <<-'C'
		#include <rdma/rdma_cma.h>
		#include <stdio.h>
		int main(void) { return puts(ibv_get_device_name(rdma_get_devices(NULL)[0]->device)) < 0; }
	C
}

runs_with_address_sanitizer() {
	build_program -fsanitize=address -I "$srcdir/include" -L lib/.libs -lrdmacm -libverbs &&
		ends 0 '^urcm0$' env ASAN_OPTIONS=detect_leaks=0 "$urcm" run --device soft "$work/program"
}

installs() {
	local command

	$MAKE -s install DESTDIR="$work/root" &&
		! find "$work/root" -name 'librdmacm*' -o -name 'rdma_*.h' | grep -v /urcm/ &&
		command=$(find "$work/root" -path '*/bin/urcm') &&
		ends 0 "$work/root/.*/urcm/librdmacm" "${run[@]/#"$urcm"/$command}" sh -c 'echo "$LD_PRELOAD"'
}

# builds_by_pkg_config FIRST_CALL: against what installs() has left. Prints the device's name.
builds_by_pkg_config() {
	local libdir flags

	libdir=$(dirname "$(find "$work/root" -path '*/urcm/librdmacm.so.1')")
	read -ra flags < <(pkg-config --define-variable="libdir=$libdir" --libs ./urcm.pc)
	$CC -x c - -x none -o "$work/program" -I "$srcdir/include" -Wl,--as-needed "${flags[@]}" <<-C
		#include <rdma/rdma_cma.h>
		#include <stdio.h>
		int main(void) { $1; return puts(ibv_get_device_name(ibv_get_device_list(NULL)[0])) < 0; }
	C
}

has_the_device_linked_in() {
	builds_by_pkg_config "$1" && ends 0 '^urcm0$' env LD_PRELOAD="${SANITIZER_RUNTIME:-}" ASAN_OPTIONS=detect_leaks=0 "$work/program"
}

# The oldest version of this call is another function, which takes other structures.
gets_current_verbs() {
	builds_by_pkg_config 'if (stdout) return 0' && ends 0 "program .* to [^ ]*/libibverbs.so.1 [^\`]*.ibv_get_device_name' .IBVERBS_1.1" \
		"${run[@]}" --device real env LD_BIND_NOW=1 LD_DEBUG=bindings "$work/program"
}

check "the exit status is the program's" ends 42 '^$' "${run[@]}" sh -c 'exit 42'
check "so is a fatal signal" ends 143 '' "${run[@]}" sh -c 'kill $$'
check "so is the process id" keeps_pid
check "arguments pass unchanged" ends 0 '^--help;a b;;$' "${run[@]}" -- printf '%s;' --help 'a b' ''
check "other preloads stay" ends 0 'libm.so.6:/.*librdmacm' \
	env LD_PRELOAD="${SANITIZER_RUNTIME:+$SANITIZER_RUNTIME:}libm.so.6" "$urcm" run sh -c 'echo "$LD_PRELOAD"'
check "a missing program" ends 127 "cannot run './no-such-program'" "$urcm" run ./no-such-program
check "one that cannot be run" ends 126 'Permission denied' "$urcm" run /dev/null
check "no program" ends 2 'needs a program' "$urcm" run
check "an unknown command" ends 2 "unknown command 'walk'" "$urcm" walk
check "an unknown option" ends 2 "unrecognized option '--fast'" "$urcm" run --fast true
check "an unknown device" ends 2 "soft or real, not 'hard'" "$urcm" run --device hard true
check "options set their variables" ends 0 $'^InfiniBand\n0xffff,0x8001\n7\n0.25$' "${run[@]}" --pkeys 0xffff --adapter InfiniBand \
	--pkeys 0x8001 --chaos=7 --time-scale 0.25 printenv URCM_ADAPTER URCM_PKEYS URCM_CHAOS URCM_TIME_SCALE
check "an unknown adapter" ends 2 "--adapter 'iwarp': expected infiniband" "${run[@]}" --adapter iwarp true
check "partitions on Ethernet" ends 2 'only the adapter infiniband' "${run[@]}" --pkeys 0x8001 true
check "a seed that is too large" ends 2 'from 0 to 4294967295' "${run[@]}" --chaos=4294967296 true
check "a seed is drawn and printed" draws_a_seed "${run[@]}" --chaos
check "also for the variable" draws_a_seed env URCM_CHAOS=' On' "${run[@]}"
check "which can be off" ends 1 '^$' env URCM_CHAOS=no "${run[@]}" false
check "a failure names the seed" ends 1 'failed with --chaos=0$' "${run[@]}" --chaos=0 false
for factor in 0 0.0009 1000.1 -1 1x ''; do
	check "the time scale '$factor'" ends 2 'from 0.001 to 1000' "${run[@]}" --time-scale "$factor" true
done
check "the least and greatest time scales" ends 0 '^$' "${run[@]}" --time-scale 0.001 --time-scale 1000 true
for word in 1 YES ' true ' $'On\r'; do
	check "'$word' turns a setting on" ends 67 'no process moved' env URCM_REQUIRE_TRAFFIC="$word" "${run[@]}" true
done
check "and False turns it off" ends 0 '^$' env URCM_REQUIRE_TRAFFIC=False "${run[@]}" true
for word in Yes true no FALSE; do
	check "URCM_STRICT=$word" ends 0 '^$' env URCM_STRICT=$word "${run[@]}" true
done
check "the help has every limit" ends 0 'inline, sge,.* memlock' "$urcm" run --help
check "an adapter needs the software device" ends 2 'only with --device soft' "$urcm" run --device real --adapter roce true
if [[ ! -e /dev/infiniband ]]; then
	check "without hardware the software device is chosen" ends 0 urcm0 "${run[@]:0:${#run[@]}-2}" ibv_devices
	check "and the kernel backend finds none" ends 1 'No RDMA devices' "${run[@]}" --device real ucmatose
else
	echo "skipped: choosing a device, because this machine has RDMA hardware"
fi
check "help" ends 0 '^Usage: urcm .*run.*ls.*ping.*doctor' "$urcm" --help
check "a command's help" ends 0 '^Usage: urcm run' "$urcm" run -h
check "with standard error closed, the report holds only JSON" ends 0 '^\{' \
	sh -c '"$@" --report "$0" --summary true 2>&- && cat "$0"' "$work/report.json" "${run[@]}"
check "and the program finds it closed" sh -c '"$@" --summary sh -c "test ! -e /dev/fd/2" 2>&-' sh "${run[@]}"
check "--explain keeps the debug log" ends 0 '^DEBUG' env URCM_LOG=DEBUG "${run[@]}" --explain printenv URCM_LOG
check "--strict with no exception is on" ends 0 '^on' "${run[@]}" --strict= printenv URCM_STRICT
check "the exceptions of several --strict add up" ends 0 '^no-leak,no-scramble' \
	"${run[@]}" --strict=off --strict=no-leak --strict=no-scramble printenv URCM_STRICT
check "the version" ends 0 '^urcm [0-9]' "$urcm" --version
check "make install" installs
check "pkg-config's flags link the software device in" has_the_device_linked_in 'rdma_get_devices(NULL)'
check "also for a program that calls only verbs" has_the_device_linked_in ''
check "on real devices such a program gets libibverbs' current calls" gets_current_verbs
if [[ $CC == *gcc* ]]; then
	check "a program built with AddressSanitizer" runs_with_address_sanitizer
else
	echo "skipped: a program with AddressSanitizer, which is tested only with gcc"
fi
finish
