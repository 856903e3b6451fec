#!/bin/bash
# A correct program is clean under each checker, with the ordinary library; a faulty one is not.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?}/tests/scripts/common.sh"
need valgrind
[[ -z ${SANITIZER_RUNTIME:-} ]] || skip "the library is built with a sanitizer of its own"
enter_namespace

# build NAME FLAG...
build() {
	$CC -g -gdwarf-4 -pthread -I"$srcdir/include" "${@:2}" -o "$work/$1" \
		"$srcdir/tests/checkers/program.c" lib/.libs/librdmacm.so -libverbs
}

# under CHECKER [BUG]: exits 66 if the checker reports anything.
under() {
	local command=(valgrind -q --error-exitcode=66 --fair-sched=try "--tool=$1")

	case $1 in
	memcheck) command+=(--leak-check=full "$work/plain") ;;
	sanitizer) command=(setarch -R "$work/sanitized") ;;
	*) command+=("$work/plain") ;;
	esac
	timeout 120 "${run[@]}" "${command[@]}" 127.0.0.1 "${@:2}"
}

build plain
build sanitized -fsanitize=thread
for link in auto udp; do
	for checker in sanitizer memcheck helgrind drd; do
		URCM_LINK=$link check "clean under $checker, with URCM_LINK=$link" ends 0 '^$' under $checker
	done
done
check "ThreadSanitizer finds a race" ends 66 'data race.*watch_buffer' under sanitizer race
check "Helgrind finds a race" ends 66 'data race.*watch_buffer' under helgrind race
check "DRD finds a race" ends 66 'Conflicting.*(watch_buffer|serve|Thread)' under drd race
check "memcheck finds a buffer that is read too early" \
	ends 66 'uninitialised.*serve' under memcheck uninitialised
finish
