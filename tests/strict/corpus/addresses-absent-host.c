/*
 * Takes for granted that an address handle can be made for a host that is down.
 *
 * check: neighbour
 * status: 1
 * says: refusal: neighbour: .*10.77.0.99.*failed: ah = .*timed out
 */
#include "../rig.h"

int main(void)
{
	struct ibv_ah_attr address;
	struct ibv_ah *ah;

	open_device();
	address = own_address();
	if (!is_fixed)
		address.grh.dgid.raw[15] = 99;
	must(ah = ibv_create_ah(pd, &address));
	must(!ibv_destroy_ah(ah));
	return close_all();
}
