#!/bin/bash
# No error is written in the source without its reason. See lib/base/reason.h.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?}/tests/scripts/common.sh"

# Prints each error constant that is neither compared with nor given to one of the macros. The
# errors left out need no reason: no memory, try again, a signal, and a call from a signal handler.
bare_errors() {
	perl -0777 -ne '
		s{/\*.*?\*/|"(?:\\.|[^"\\])*"}{$& =~ tr/\n//cdr}gse;
		my $error = qr/-E(?!NOMEM|AGAIN|RESTART|INTR|DEADLK)[A-Z0-9]+\b|\bIBV_WC_\w+_ERR\b|\bAETH_NAK_(?!SEQUENCE)\w+/;
		while (/(because\(\s*|same_reason\(\s*|[=!]=\s*|case )?($error)/g) {
			printf "%s:%d: %s has no reason\n", $ARGV, 1 + ($` =~ tr/\n//), $2 unless $1;
		}' "$@"
}

has_none() {
	bare_errors "$@" >"$work/found" && ! grep . "$work/found"
}

cd "$srcdir"
for file in lib/{api,backend/user,verbs,transport}/*.[ch] lib/memory/{region,window}.c lib/strict/{pins,sends}.c; do
	case $file in
	# Their errors are the answers to internal questions, or the statuses of events.
	lib/backend/user/binding.c | lib/backend/user/listener_cache.c | lib/backend/user/port_names.c | lib/backend/user/reports.c) ;;
	*) sources+=("$file") ;;
	esac
done
check "every refusal has its reason" has_none "${sources[@]}"

echo 'return is_bad ? -EINVAL : 0;' >"$work/errno.c"
echo 'work_fail(qp, IBV_WC_FATAL_ERR);' >"$work/status.c"
check "a bare errno is found" ends 1 'errno.c:1: -EINVAL' has_none "$work/errno.c"
check "a bare status is found" ends 1 'status.c:1: IBV_WC_FATAL_ERR' has_none "$work/status.c"
finish
