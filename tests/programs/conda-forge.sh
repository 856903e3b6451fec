#!/bin/bash
# Programs that bring their own libibverbs, newer than the system's: conda-forge's rdma-core 65, UCX,
# libfabric, Open MPI and MPICH. They are installed once, in the build directory, before the test enters
# its hosts.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
prefix=$PWD/conda-forge mpich=$PWD/conda-forge/mpich

# install_once PREFIX PACKAGE...
install_once() {
	[[ ! -e $1/installed ]] || return 0
	need micromamba
	micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
		"${@:2}" >/dev/null || skip "micromamba could not install the packages"
	touch "$1/installed"
}

install_once "$prefix" rdma-core=65 ucx libfabric openmpi
install_once "$mpich" mpich
enter_hosts --networks 2 2
# shellcheck source=tests/programs/mpi_common.sh
. "$srcdir/tests/programs/mpi_common.sh"

# What we declare for ourselves, because older headers lack it, is what these headers declare.
same_declarations() {
	local name

	{
		echo '#include "compat/newer_verbs.h"'
		echo '#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours);'
		for name in {WR,WC,QP_EX_WITH,ODP_SUPPORT}_{FLUSH,ATOMIC_WRITE} {ACCESS_,}FLUSH_{GLOBAL,PERSISTENT} \
			FLUSH_{RANGE,MR} REG_MR_MASK_{IOVA,ADDR,FD,FD_OFFSET,DMAH,BUF}; do
			echo "SAME($name, IBV_$name)"
		done
		for name in 'qp_ex, wr_'{flush,atomic_write} 'mr_init_attr, '{length,access,comp_mask,iova,addr,buf}; do
			echo "SAME(offsetof(struct $name), offsetof(struct ibv_$name))"
		done
	} | $CC -I "$prefix/include" -I "$srcdir/lib" -fsyntax-only -x c -
}

# Like an MPI program, this one reaches libibverbs only through a library, which uses the private
# symbols of that very copy. The second loads libibverbs first, and finds it by its RUNPATH.
build_indirect_users() {
	$CC -I "$prefix/include" -shared -fPIC -x c - -o "$work/libuser.so" \
		-L "$prefix/lib" -lmlx5 -libverbs "-Wl,-rpath,$prefix/lib" <<'C'
#include <infiniband/mlx5dv.h>
#include <stdio.h>
int report(void)
{
	struct ibv_device *device = ibv_get_device_list(NULL)[0];

	return mlx5dv_is_supported(device) || puts(device->name) < 0;
}
C
	echo 'int report(void); int main(void) { return report(); }' |
		$CC -x c - -o "$work/links" -L "$work" -luser "-Wl,-rpath,$work"
	$CC -x c - -o "$work/loads" -ldl "-Wl,-rpath,$prefix/lib,--enable-new-dtags" <<'C'
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv)
{
	void *user = dlopen("libibverbs.so.1", RTLD_NOW) ? dlopen(argv[1], RTLD_NOW) : NULL;

	return user ? ((int (*)(void))dlsym(user, "report"))() : puts(dlerror()) >= 0;
}
C
}

build_indirect_users
pairs=$work/pairs.txt
for program in rc uc ud srq; do
	program=$prefix/bin/ibv_${program}_pingpong
	echo "${program##*/} | $program -g G -n 50 | $program -g G -n 50 A | 50 iters in"
done >"$pairs"

check "our declarations match rdma-core 65's" same_declarations
check "a program that needs it through a library" ends 0 '^urcm0$' "${run[@]}" "$work/links"
check "a program that loads it, and then a vendor's library" ends 0 '^urcm0$' "${run[@]}" "$work/loads" "$work/libuser.so"
server_host=1 for_each_pair . check_pair "from rdma-core 65"

# The wrapper would otherwise look for conda-forge's own compiler.
OMPI_CC=$CC "$prefix/bin/mpicc" -O2 "$srcdir/tests/programs/mpi_check.c" -o "$work/mpi_check"
check_mpi "$prefix/bin/mpirun" "$work/mpi_check"
MPICH_CC=$CC "$mpich/bin/mpicc" -O2 "$srcdir/tests/programs/mpi_check.c" "-Wl,-rpath,$mpich/lib" -o "$work/mpich_check"
check "MPICH, on two hosts" sends_at_least $((2 << 20)) ends 0 '2 ranks passed' \
	env UCX_TLS=rc,self UCX_NET_DEVICES=urcm0:1 timeout -k 2 90 "$mpich/bin/mpiexec" -hosts host1,host2 "$work/mpich_check"
UCX_FENCE_MODE=weak check "ucp_get, with the setting of docs/recipes.md" \
	ends 0 'Final: +100 ' ucx_pair "$prefix/bin/ucx_perftest" -t ucp_get -n 100 -w 0
check_two_nics "$prefix/bin/ucx_perftest"
finish
