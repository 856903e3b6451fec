/*
 * Registers the same buffer again and again, and each region counts against the limit.
 *
 * check: memlock
 * options: --limit memlock=262144
 * status: 1
 * says: refusal: memlock.*failed: regions.*Cannot allocate memory
 */
#include "../rig.h"

int main(void)
{
	char *buffer = map_pages(NULL, 1);
	struct ibv_mr *regions[8];

	open_device();
	for (int i = 0; i < 8; i++) {
		must(regions[i] = ibv_reg_mr(pd, buffer, PAGE, RIGHTS));
		must(!is_fixed || !ibv_dereg_mr(regions[i]));
	}
	for (int i = 0; i < 8; i++)
		must(is_fixed || !ibv_dereg_mr(regions[i]));
	return close_all();
}
