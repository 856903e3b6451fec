#!/bin/bash
# Runs each program of chaos/ under --chaos with only the freedom that shows its bug, without that
# freedom, and as its corrected twin with all of them. A program's first comment has these fields:
#   freedom  the one that shows the bug
#   options  further options for urcm run
#   says     a pattern for its output then
#   racy     why it is not run without the freedom
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
enter_namespace

freedoms=(slow-call late-send late-completion late-event late-write late-read lost-packet lost-datagram)

# with_only FREEDOM ARGUMENT...: for urcm run, with every other freedom suppressed.
with_only() {
	printf '%s:*\n' "${freedoms[@]}" | grep -v "^$1:" >"$work/others"
	timeout 100 "${run[@]}" --strict --suppressions "$work/others" "${@:2}"
}

for source in "$srcdir"/tests/strict/chaos/*.c; do
	name=$(basename "$source" .c)
	read -ra options <<<"$(field options)"
	program=("${options[@]}" "$work/$name")
	build "$source"
	check "$name is caught" ends 1 "$(field says)" with_only "$(field freedom)" --chaos=1 --repeat 40 "${program[@]}"
	[[ $(field racy) ]] || check "but not without $(field freedom)" ends 0 '' with_only none --chaos=1 "${program[@]}"
	check "its twin is not" ends 0 '' env FIXED=1 timeout 100 "${run[@]}" --strict --chaos=2 --repeat 3 "${program[@]}"
done

# Prints the messages that arrive, which depend on the seed alone.
choices() {
	with_only lost-datagram --chaos="$1" "$work/lists-datagrams"
}

repeats_its_choices() {
	local seed

	for seed in 1 2 3 4; do
		choices $seed | tee "$work/first"
		choices $seed | diff "$work/first" - || return
	done >"$work/all"
	(($(sort -u "$work/all" | wc -l) > 1))
}

build "$srcdir/tests/strict/lists-datagrams.c"
check "a seed makes the same choices again, and another seed others" repeats_its_choices
check "the example's bug is reported" ends 66 'buffer-reuse.*hasty.c' "${run[@]}" --strict --chaos=1 --repeat 10 examples/hasty
check "--chaos needs no --strict" ends 1 'failed: is_all' "${run[@]}" --chaos=1 --repeat 40 "$work/polls-first-byte"
build "$srcdir/tests/strict/runs-long.c"
printf '%s:*\n' "${freedoms[@]}" | grep -v late-send >"$work/others"
check "a new place is disturbed on a QP that has come to rest" ends 1 'failed: is_all' \
	"${run[@]}" --chaos=4 --suppressions "$work/others" "$work/runs-long"
check "its twin is not" ends 0 '' env FIXED=1 "${run[@]}" --chaos=4 "$work/runs-long"
check "the variable draws a seed, and prints it" ends 0 'URCM_CHAOS=[0-9]+|--chaos=[0-9]+' \
	env URCM_CHAOS=on FIXED=1 "${run[@]}" "$work/polls-first-byte"
finish
