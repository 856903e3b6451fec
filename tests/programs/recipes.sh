#!/bin/bash
# The recipes of docs/recipes.md that can run on one machine, exactly as they are written there.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
need rping rdma mpicc.openmpi
need_hosts
enter_namespace
export TMPDIR=$work
mkdir "$work/bin"
cat >"$work/bin/urcm" <<END
#!/bin/sh
case \$1 in
run) shift && exec ${run[*]} "\$@" ;;
hosts) shift && exec ${hosts[*]} "\$@" ;;
esac
END
printf '#!/bin/sh -e\n%s\n' 'modprobe rdma_rxe; rdma link add rxe0 type rxe netdev eth0; rdma link show' >"$work/run-tests.sh"
chmod +x "$work/bin/urcm" "$work/run-tests.sh"
mpicc.openmpi -O2 "$srcdir/tests/programs/mpi_check.c" -o "$work/program"
ln -s "$(command -v mpirun.openmpi)" "$work/bin/mpirun"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1 \
	OMPI_MCA_hwloc_base_binding_policy=none

# follow HEADING: runs the commands in that section.
follow() {
	# shellcheck disable=SC2016
	sed -n "/^## $1/,/^## /p" "$srcdir/docs/recipes.md" | sed -n '/^```sh$/,/^```$/{//!p}' >"$work/recipe"
	(cd "$work" && PATH=$work/bin:$PATH timeout 120 sh -e recipe)
}

check MPI ends 0 '4 ranks passed.*4 ranks passed' follow MPI
check "two hosts" ends 0 'rdma-ping-2:' follow "A server and a client"
check "a script for Soft-RoCE" ends 0 '^link rxe0/1 state ACTIVE .*netdev eth0' follow "Scripts that call"
finish
