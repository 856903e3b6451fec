#!/bin/bash
# The manual pages and the state diagram, against the code.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
need mandoc

exports() {
	nm -D --defined-only lib/real/.libs/librdmacm.so.1 | awk '$2 == "T" { sub(/@.*/, "", $3); print $3 }'
}

calls() {
	exports | grep -E '^(rdma_|urcm_|rio)'
	sed -En 's/^static inline .*\b(rdma_\w+)\(.*/\1/p' "$srcdir"/include/rdma/*.h
}

each_call_has_a_page() {
	diff <(calls | sort) <("$srcdir/man/names" "$srcdir"/man/*.3 | sort)
}

# mentions PAGE WORD...
mentions() {
	local word

	(($# > 1)) || return
	for word in "${@:2}"; do
		grep -qw -- "$word" "$srcdir/man/$1" || ! echo "$1 does not mention $word" || return
	done
}

# As C, a declaration that differs from the header's is an error.
synopsis_compiles() {
	mandoc -Tascii "$1" | sed 's/.\x08//g' | sed -n '/^SYNOPSIS/,/^DESCRIPTION/{//!p}' >"$work/synopsis.c" &&
		grep -q ');' "$work/synopsis.c" &&
		$CC -I "$srcdir/include" -Wall -Werror -fsyntax-only "$work/synopsis.c"
}

references_exist() {
	! grep -ohE '^\.Xr (rdma_|urcm_|rio)\w+' "$srcdir"/man/*.[137] | cut -c5- | sort -u |
		grep -vxFf <("$srcdir/man/names" "$srcdir"/man/*.[137])
}

all_are_installed() {
	$MAKE -s install-data DESTDIR="$work/root" >/dev/null &&
		diff <("$srcdir/man/names" "$srcdir"/man/*.[137] | sort) \
			<(find -L "$work/root" -path '*/man?/*' -type f -printf '%f\n' | sed -E 's/\.(1|[37]urcm)$//' | sort)
}

diagram_is_current() {
	# shellcheck disable=SC2016
	diff <(tools/diagram) <(sed -n '/^```mermaid/,/^```$/{//!p}' "$srcdir/docs/architecture.md")
}

mapfile -t socket_calls < <(exports | grep -vE '^(rdma_|urcm_)')
mapfile -t variables < <(grep -rohE '"URCM_[A-Z_]+"' "$srcdir/lib" | tr -d '"')
mapfile -t options < <(for command in run hosts on ls ping doctor inject; do "$urcm" $command --help; done |
	grep -oE -- '--[a-z-]+' | grep -vx -- --usage | cut -c3-)

# Its remarks on style depend on which other pages this machine has.
check "mandoc has no warning" mandoc -Tlint -Wwarning "$srcdir"/man/*.[137]
check "each call has a page" each_call_has_a_page
check "rsocket(7) has the socket calls" mentions rsocket.7 "${socket_calls[@]}"
check "urcm(7) has the environment" mentions urcm.7 "${variables[@]}"
check "urcm(1) has the options" mentions urcm.1 "${options[@]}"
for page in "$srcdir"/man/*.3; do
	check "the synopsis of $page" synopsis_compiles "$page"
done
check "what they refer to exists" references_exist
check "each is installed, under each of its names" all_are_installed
check "the diagram is that of the table; run make diagram" diagram_is_current
finish
