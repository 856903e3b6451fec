# shellcheck shell=bash
# usage: . old-system.sh DIRECTORY RDMA_CORE_VERSION
# Building against glibc 2.28 and an old rdma-core, which come from conda-forge and go in DIRECTORY.
# It needs $srcdir and $CC.
root=$PWD/$1 rdma_core=$2
machine=$(uname -m)
sysroot=$root/$machine-conda-linux-gnu/sysroot
libraries=$sysroot/lib64:$sysroot/usr/lib64:$root/lib

# conda-forge has no libmnl. This machine's needs no newer glibc.
install_old_system() {
	[[ ! -e $root/complete ]] || return 0
	rm -rf "$root"
	CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$root" \
		--override-channels --channel conda-forge "sysroot_linux-${machine/x86_64/64}=2.28" \
		"rdma-core=$rdma_core" libnl libevent libdeflate jansson glib elfutils patchelf &&
		borrow_library libmnl libmnl 'libmnl.so*' &&
		cp -r /usr/include/valgrind "$root/include" &&
		rm "$root"/lib/librdmacm.so* && # or the tests would load it in place of ours
		touch "$root/complete"
}

# borrow_library PACKAGE HEADERS FILES: copy it from this machine. HEADERS and FILES are patterns.
# shellcheck disable=SC2086
borrow_library() {
	{ [[ -z $2 ]] || cp -r /usr/include/$2 "$root/include"; } &&
		cp -P "$(pkg-config --variable=libdir "$1")"/$3 "$root/lib" &&
		sed "s,^libdir=.*,libdir=$root/lib," "$(pkg-config --variable=pcfiledir "$1")/$1.pc" \
			>"$root/lib/pkgconfig/$1.pc"
}

# configure_for_old_system CFLAGS LDFLAGS OPTION...
configure_for_old_system() {
	PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$root/lib/pkgconfig "${srcdir:?}/configure" --quiet \
		CC="$CC --sysroot=$sysroot -B$sysroot/usr/lib64" CPPFLAGS="-isystem $root/include" \
		CFLAGS="$1" LDFLAGS="-L${libraries//:/ -L} $2" "${@:3}"
}
