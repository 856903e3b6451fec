/*
 * Posts a spare receive that it has not asked for room for.
 *
 * check: queue-size
 * status: 1
 * says: failed: post_receive.*Cannot allocate memory
 */
#include "../rig.h"

int main(void)
{
	open_pair(is_fixed ? 6 : 5, 8);
	for (int i = 0; i < 6; i++)
		must(post_receive(piece(mr, memory, 8)));
	return close_all();
}
