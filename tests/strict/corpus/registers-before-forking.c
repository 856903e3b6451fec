/*
 * Registers memory, and then has a child send from it, whose pages are not the parent's.
 *
 * check: forked-region
 * status: 66
 * says: ERROR: forked-region: .* registered before a fork.*registered at:
 */
#include <sys/wait.h>

#include "../rig.h"

int main(void)
{
	pid_t child;
	int status;

	if (!is_fixed)
		open_device();
	child = fork();
	if (child) {
		must(waitpid(child, &status, 0) == child && WIFEXITED(status));
		return close_all();
	}
	if (is_fixed)
		open_device();
	add_pair(1, 1, 0);
	must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 8, 8, IBV_SEND_SIGNALED) &&
	     succeeds(send_cq));
	return close_all();
}
