#!/bin/bash
# A registered buffer is released by each allocator, and beside others' hooks on the same calls.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
[[ -z ${SANITIZER_RUNTIME:-} ]] || skip "the library is built with a sanitizer of its own"
for library in libjemalloc.so.2 libucm.so.0 libfabric.so; do
	[[ -e $($CC -print-file-name=$library) ]] || skip "$library is not installed; see docs/testing.md"
done
enter_namespace

# build NAME FLAG...
build() {
	$CC -g -D_GNU_SOURCE -pthread -I "$srcdir/include" "$srcdir/tests/released/late_write.c" \
		"$srcdir/tests/strict/rig.c" lib/real/.libs/librdmacm.so -libverbs -ldl -o "$work/$1" "${@:2}"
}

# survives PROGRAM WAY...: with one warning, and nothing else said.
survives() {
	local way

	for way in "${@:2}"; do
		check "$1${FI_MR_CACHE_MONITOR:+ with $FI_MR_CACHE_MONITOR}: $way" \
			ends 0 $'^[^\n]*is still in use after it was[^\n]*$' \
			timeout 60 "${run[@]}" setarch -R "$work/$1" "$way"
	done
}

build glibc
survives glibc free realloc trim thread munmap
build jemalloc -l:libjemalloc.so.2
MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 survives jemalloc free munmap
for sanitizer in address thread; do
	build $sanitizer -fsanitize=$sanitizer
	survives $sanitizer free realloc munmap
done

# libucm comes before libc in the order of lookup if it is linked, and after it if it is a dependency.
build ucx -Wl,--no-as-needed -l:libucm.so.0 -l:libucs.so.0
build indirect-ucx -Wl,--no-as-needed -l:libucp.so.0
for program in ucx indirect-ucx; do
	survives $program free realloc trim thread munmap
done

build libfabric -DWITH_LIBFABRIC -lfabric
for monitor in memhooks userfaultfd; do
	FI_MR_CACHE_MONITOR=$monitor survives libfabric free realloc trim munmap
done
finish
