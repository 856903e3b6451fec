/*
 * Copes when most set-up calls fail. But it crashes without its second PD, and waits for ever
 * without its CQ. With FIXED in the environment, it copes with those too.
 */
#include "../strict/rig.h"

int main(void)
{
	struct ibv_pd *second;

	open_device();
	second = ibv_alloc_pd(context);
	must(second || !is_fixed);
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): this is the bug to be found */
	must(second->context == context && !ibv_dealloc_pd(second));
	send_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	if (!send_cq && !is_fixed)
		pause();
	return close_all();
}
