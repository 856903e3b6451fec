/*
 * Posts more receives than their CQ has entries.
 *
 * check: small-cq
 * status: 0
 * says: warning: small-cq: 5 receives are posted for a CQ of 4 entries.*posts-more-than-cq-holds
 */
#include "../rig.h"

int main(void)
{
	open_pair(5, is_fixed ? 5 : 4);
	for (int i = 0; i < 5; i++)
		must(post_receive(piece(mr, memory + 8 * i, 8)));
	return close_all();
}
