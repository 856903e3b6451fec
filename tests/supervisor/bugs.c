/* Has two bugs for --strict to report, each in a function of its own, and leaks its PD. */
#include "../strict/rig.h"

static void deregister_again(void)
{
	must(ibv_dereg_mr(mr) == EINVAL);
}

/* This has the symbol of a C++ method. */
static void destroy_twice(void) __asm__("_ZN5Queue5closeEv");

static void destroy_twice(void)
{
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

	must(cq && !ibv_destroy_cq(cq) && ibv_destroy_cq(cq) == EINVAL);
}

int main(void)
{
	open_device();
	must(!ibv_dereg_mr(mr));
	deregister_again();
	destroy_twice();
	return puts("went on") < 0;
}
