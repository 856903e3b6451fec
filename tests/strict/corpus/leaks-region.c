/*
 * Exits with its memory still registered.
 *
 * check: leak
 * status: 0
 * says: warning: leak: .*: 1 device context, 1 PD, 1 MR.*leaks-region
 */
#include "../rig.h"

int main(void)
{
	open_device();
	return is_fixed ? close_all() : 0;
}
