#!/bin/bash
# The simulator must catch bugs. Each is planted in a copy of one source file, which is linked
# ahead of the real one.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"

# is_caught FILE SED_SCRIPT RULE
is_caught() {
	sed "$2" "$srcdir/$1" >tests/planted.c
	! cmp "$srcdir/$1" tests/planted.c && $MAKE -s tests/planted &&
		ends 1 "breaks the rule that $3" tests/planted 1 2000
}

check "a QP does not migrate when its peer is silent" \
	is_caught lib/transport/migration.c 's/>= patience_ns/> UINT64_MAX/' \
	'a QP does not give up'
check "the old path is not armed again" \
	is_caught lib/cm/alternate.c '/propose(conn, old, false);/d' '(a QP is armed again|a QP does not give up)'
check "a late LAP undoes a newer one" \
	is_caught lib/cm/alternate.c 's/if (number != alt->highest_number)/if (false)/' \
	'both QPs and both CMs settle on one path'
check "the fast path takes a request that is out of sequence" \
	is_caught lib/transport/fast_path.c 's/packet->psn == resp->expected_psn &&//' \
	'(data arrives|what has succeeded has arrived)'
finish
