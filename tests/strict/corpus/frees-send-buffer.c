/*
 * Frees a buffer as soon as it has posted it, and the allocator hands it out again.
 *
 * check: buffer-reuse
 * status: 66
 * says: ERROR: buffer-reuse: the 64 bytes .* changed
 */
#include "../rig.h"

/* Like malloc(), this pool keeps its list in the free blocks themselves. */
static char *first_free = memory;

static char *pool_alloc(void)
{
	char *block = first_free;

	memcpy(&first_free, block, sizeof(first_free));
	return block;
}

static void pool_free(char *block)
{
	memcpy(block, &first_free, sizeof(first_free));
	first_free = block;
}

int main(void)
{
	open_pair(1, 1);
	for (int i = 0; i < ATTEMPTS; i++) {
		char *message = pool_alloc();

		memset(message, 'm', 64);
		must(post_write(piece(mr, message, 64), piece(mr, memory + 1024, 64),
				IBV_SEND_SIGNALED));
		must(!is_fixed || succeeds(send_cq));
		pool_free(message);
		must(is_fixed || succeeds(send_cq));
	}
	return close_all();
}
