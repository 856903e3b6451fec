/* Things that correct programs do, and that --strict could mistake for bugs. */
#include <sys/wait.h>

#include "rig.h"

static void writes_well(const struct ibv_mr *region)
{
	must(post_write(piece(mr, memory, 8), piece(region, region->addr, 8), IBV_SEND_SIGNALED));
	must(succeeds(send_cq));
}

/* Deregistering one region must leave the mark on the pages that it shares with another. */
static void overlap_regions(void)
{
	char *pages = map_pages(NULL, 3);
	struct ibv_mr *first = ibv_reg_mr(pd, pages, 2 * PAGE, RIGHTS);
	struct ibv_mr *second = ibv_reg_mr(pd, pages + PAGE, 2 * PAGE, RIGHTS);

	must(first && second && !ibv_dereg_mr(first));
	writes_well(second);
	must(!ibv_dereg_mr(second) && !madvise(pages, 3 * PAGE, MADV_DONTNEED));
}

/* The WRITE's buffer changes before the device reads it, but the device itself has changed it. */
static void receive_into_send_buffer(void)
{
	for (int i = 0; i < ATTEMPTS; i++) {
		struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE,
					  .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
					  .wr.rdma = { (uintptr_t)memory, mr->rkey } };

		memory[100]++;
		must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8), IBV_SEND_SIGNALED));
		must(post(receiver, wr, piece(mr, memory + 100, 8)));
		must(succeeds(send_cq) && succeeds(send_cq));
	}
}

/* The child has neither its parent's marks nor its leaks. */
static void use_region_in_child(void)
{
	pid_t child = fork();
	int status;

	if (!child) {
		add_pair(1, 1, 0);
		writes_well(mr);
		must(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver) &&
		     !ibv_destroy_cq(send_cq));
		must(!ibv_destroy_cq(recv_cq) && !ibv_destroy_comp_channel(channel));
		exit(0);
	}
	must(waitpid(child, &status, 0) == child && status == 0);
	writes_well(mr);
}

/* An adapter would have sent it long before the QP was gone. */
static void destroy_qp_after_posting(void)
{
	must(post_receive(piece(mr, memory + 8, 8)) && post_send(piece(mr, memory, 8)));
	must(!ibv_destroy_qp(sender) && succeeds(recv_cq));
	sender = NULL;
}

int main(void)
{
	must(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 8 * PAGE, 8 * PAGE }));
	open_pair(4, 4);
	overlap_regions();
	receive_into_send_buffer();
	use_region_in_child();
	destroy_qp_after_posting();
	return close_all();
}
