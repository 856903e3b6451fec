#!/bin/bash
# The recipes of docs/recipes.md that need no other software, exactly as they are written there.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
need rping
enter_namespace
export TMPDIR=$work
mkdir "$work/bin"
printf '#!/bin/sh\nshift\nexec %s "$@"\n' "${run[*]}" >"$work/bin/urcm"
printf '#!/bin/sh -e\n%s\n' 'modprobe rdma_rxe; rdma link add rxe0 type rxe netdev eth0; rdma link show' >"$work/run-tests.sh"
chmod +x "$work/bin/urcm" "$work/run-tests.sh"

# follow HEADING: runs the commands in that section.
follow() {
	# shellcheck disable=SC2016
	sed -n "/^## $1/,/^## /p" "$srcdir/docs/recipes.md" | sed -n '/^```sh$/,/^```$/{//!p}' >"$work/recipe"
	(cd "$work" && PATH=$work/bin:$PATH timeout 60 sh -e recipe)
}

check "two containers" ends 0 'rdma-ping-2:' follow "Two containers"
check "a script for Soft-RoCE" ends 0 '^link rxe0/1 state ACTIVE netdev eth0$' follow "Scripts that call"
finish
