#!/bin/bash
# Includes point one way: up the table of layers in docs/architecture.md.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"

# The table's directories, from the bottom layer to the top.
# shellcheck disable=SC2016 # the backquotes are Markdown's
mapfile -t layers < <(sed -n 's/^| `lib\/\([a-z/]*\)` |.*/\1/p' "$srcdir/docs/architecture.md")

# rank FILE: the place of the innermost directory of FILE that the table has.
rank() {
	local i directory=${1%/*}
	while :; do
		for i in "${!layers[@]}"; do
			[ "${layers[i]}" = "$directory" ] && echo "$i" && return
		done
		[[ $directory == */* ]] || return
		directory=${directory%/*}
	done
}

# includes LIB DIRECTORY...: each pair of a directory and a header that a file in it includes.
includes() {
	(cd "$1" && grep -r --include='*.[ch]' '^#include "' "${@:2}") |
		sed 's|^\./||; s|[^/]*:#include "| |; s|".*||' | sort -u
}

# point_one_way LIB
point_one_way() {
	local directory header from to status=0
	while read -r directory header; do
		if ! from=$(rank "$directory") || ! to=$(rank "$header") || ((to > from)); then
			echo "$directory includes $header"
			status=1
		fi
	done < <(includes "$1" .)
	return $status
}

# cores_do_no_io LIB: the protocol cores see no header that leads to a system call of ours.
cores_do_no_io() {
	! includes "$1" wire cm transport |
		grep -Ev ' (base|compat|wire|cm|memory|transport)/| carrier/carrier.h' &&
		! includes "$1" wire cm transport | grep -E ' base/(sys|descriptor|fd_passing|thread).h'
}

# is_noticed RULE DIRECTORY HEADER: a tree with that one include breaks RULE.
is_noticed() {
	rm -rf "${work:?}/lib"
	mkdir -p "$work/lib/"{wire,cm,transport,"$2"}
	echo "#include \"$3\"" >"$work/lib/$2/planted.c"
	! "$1" "$work/lib"
}

check "includes point one way" point_one_way "$srcdir/lib"
check "the protocol cores do no I/O" cores_do_no_io "$srcdir/lib"
check "an include of a higher layer is noticed" is_noticed point_one_way runtime verbs/calls.h
check "so is a directory that the table lacks" is_noticed point_one_way new base/util.h
check "so is a core that reaches the loop" is_noticed cores_do_no_io transport runtime/loop.h
finish
