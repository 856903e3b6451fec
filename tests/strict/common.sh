# shellcheck shell=bash
# For the scripts that build small programs on rig.c. Follows scripts/common.sh.

# build SOURCE [FLAG...]: as $work/NAME, linked as a program for real hardware would be.
build() {
	local flags=(-g -D_GNU_SOURCE -I "${srcdir:?}/include")

	[[ -e ${work:?}/rig.o ]] || $CC "${flags[@]}" -c "$srcdir/tests/strict/rig.c" -o "$work/rig.o"
	$CC "${flags[@]}" "$@" "$work/rig.o" lib/real/.libs/librdmacm.so -libverbs -o "$work/$(basename "$1" .c)"
}

# field NAME: from the first comment of the program in $source.
field() {
	sed -n "s/^ \* $1: //p" "${source:?}"
}
