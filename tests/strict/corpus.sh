#!/bin/bash
# Runs each buggy program of corpus/ under --strict, as its corrected twin, and with its check off.
# A program's first comment has these fields:
#   check      the check that catches it, or "none" if its options do
#   options    further options for urcm run
#   status     its exit status when it is caught
#   says       a pattern for its output when it is caught
#   twin       a pattern for its twin's output; by default there is none
#   unchecked  its exit status and a pattern, with the check off; by default it succeeds in silence
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
need valgrind

# Root needs no user namespace, and so can change its user for the setuid check.
if [[ -z ${URCM_TEST_NAMESPACE:-} ]] && unshare --net setpriv --reuid 65534 true 2>/dev/null; then
	rm -rf "$work"
	URCM_TEST_NAMESPACE=root exec unshare --net sh -ec 'ip link set lo up
		ip link add eth0 up type veth peer name far
		ip link set far up
		ip address add 10.77.0.2/24 dev eth0
		exec "$@"' - "$0"
fi
enter_namespace
ulimit -c 0

# is_missed ARGUMENT...: for urcm run.
is_missed() {
	local status pattern

	read -r status pattern <<<"$(field unchecked)"
	ends "${status:-0}" "${pattern:-^$}" timeout 60 "${run[@]}" "$@" && [[ ! $(<"$work/said") =~ $(field says) ]]
}

# What a program does after it has used freed memory is undefined, so memcheck ends it there.
memcheck=(valgrind -q --exit-on-first-error=yes --error-exitcode=99)

for source in "$srcdir"/tests/strict/corpus/*.c; do
	name=$(basename "$source" .c) kind=$(field check)
	if [[ $kind == setuid && $URCM_TEST_NAMESPACE != root ]]; then
		echo "skipped: $name, since changing user needs root"
		continue
	fi
	read -ra options <<<"$(field options)"
	build "$source"
	strict=(timeout 60 "${run[@]}" --strict "${options[@]}" "$work/$name")
	check "$name is caught" ends "$(field status)" "$(field says)" "${strict[@]}"
	twin=$(field twin)
	check "its twin is not" ends 0 "${twin:-^$}" env FIXED=1 "${strict[@]}"
	if [[ $kind == none ]]; then
		check "$name without its options" is_missed --strict "$work/$name"
	elif [[ $kind != use-after-destroy ]]; then
		check "$name with no-$kind" is_missed "--strict=no-$kind" "${options[@]}" "$work/$name"
	elif [[ ${SANITIZER_RUNTIME:-} ]]; then
		echo "skipped: the programs with no-$kind, since memcheck cannot run beside a sanitizer"
	else
		check "$name with no-$kind" is_missed "--strict=no-$kind" "${memcheck[@]}" "$work/$name"
	fi
done

ends_quietly=(ends 0 '^$' "${run[@]}")
build "$srcdir/tests/strict/correct.c"
check "what only looks like a bug" "${ends_quietly[@]}" --strict "$work/correct"
check "ulimit -l is no limit" "${ends_quietly[@]}" --strict prlimit --memlock=65536 "$work/registers-whole-pool"
check "--limit memlock needs no --strict" ends 1 'refusal: memlock' "${run[@]}" --limit memlock=65536 "$work/registers-whole-pool"
check "without --strict a reused buffer passes" "${ends_quietly[@]}" "$work/overwrites-send-buffer"
check "a bug fails the run, whatever the parent exits with" \
	ends 66 'reported 1 bug' "${run[@]}" --strict sh -c "$work/deregisters-twice; true"
check "the process itself fails too" \
	ends 66 'status 66' "${run[@]}" --strict sh -c "$work/deregisters-twice; echo status \$?"
check "a crash may be due to poison" ends 139 'has crashed; if --strict=no-scramble' "${run[@]}" --strict \
	env -u LD_PRELOAD bash -c 'kill -SEGV $$'
check "a failure of its own keeps its status" \
	ends 3 ERROR "${run[@]}" --strict sh -c "$work/deregisters-twice; exit 3"
check "the variable is as good as the option" \
	ends 66 'reported 1 bug' env URCM_STRICT=on "${run[@]}" "$work/deregisters-twice"
check "so is that of --limit" ends 1 Invalid env URCM_LIMIT=sge=4 "${run[@]}" "$work/assumes-many-sges"
check "an unknown check" ends 2 "at 'no-leaks': expected one of no-queue-size" "${run[@]}" --strict=no-memlock,no-leaks true
check "an unknown limit" ends 2 "at 'sges=1': expected one of inline=" "${run[@]}" --limit wr=1,sges=1 true
check "a limit out of range" ends 2 "at 'sge=33': expected a number from 1 to 32" "${run[@]}" --limit sge=33 true

# under_asan SOURCE PATTERN
under_asan() {
	build "$srcdir/tests/strict/$1" -fsanitize=address &&
		ends 1 "AddressSanitizer: $2" "${run[@]}" --strict "$work/$(basename "$1" .c)"
}

if $CC -fsanitize=address -x c - -o "$work/empty" <<<'int main(void) {}' 2>/dev/null && "$work/empty"; then
	check "ASan sees a read of an acknowledged event" under_asan corpus/reads-acknowledged-event.c use-after-poison
	check "ASan sees a WRITE of one byte to freed memory" under_asan writes-freed-word.c heap-use-after-free
else
	echo "skipped: the checks with AddressSanitizer, which this compiler lacks"
fi
finish
