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

/* A child has its parent's pages where they are shared, and it has none of its parent's leaks. */
static void use_shared_region_in_child(void)
{
	char *pages = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *shared = ibv_reg_mr(pd, pages, PAGE, RIGHTS);
	pid_t child = fork();
	int status;

	if (!child) {
		add_pair(1, 1, 0);
		must(post_write(piece(shared, pages, 8), piece(shared, pages + 8, 8),
				IBV_SEND_SIGNALED));
		must(succeeds(send_cq) && !ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver));
		must(!ibv_destroy_cq(send_cq) && !ibv_destroy_cq(recv_cq));
		must(!ibv_destroy_comp_channel(channel));
		exit(0);
	}
	must(waitpid(child, &status, 0) == child && status == 0);
	writes_well(shared);
	must(!ibv_dereg_mr(shared));
}

static void fill(char value)
{
	memset(memory, value, sizeof(memory));
}

/* Only the bytes of the message change, however far into a long buffer they reach. */
static void receive_less_than_posted(void)
{
	enum { LENGTH = 2 * PAGE + 3 };
	char *from = memset(map_pages(NULL, 7), 'a', 7 * PAGE), *to = from + 3 * PAGE;
	struct ibv_mr *region = ibv_reg_mr(pd, memset(from, 'b', LENGTH), 7 * PAGE, RIGHTS);

	must(region);
	for (uint32_t length = 3; length <= LENGTH; length += PAGE) {
		must(post_receive(piece(region, to, 4 * PAGE)));
		must(post_send(piece(region, from, length)) && succeeds(send_cq) &&
		     succeeds(recv_cq));
		must(is_all(to, 'b', length) && is_all(to + length, 'a', 4 * PAGE - length));
	}
	must(!ibv_dereg_mr(region));
}

/* The request goes out from the buffer that is posted for its reply, inline or not. */
static void send_from_posted_buffer(unsigned flags)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED | flags };

	fill('a');
	must(post_receive(piece(mr, memory, 32)) && post(sender, wr, piece(mr, memory + 16, 16)));
	must(succeeds(send_cq) && succeeds(recv_cq) && is_all(memory, 'a', 32));
}

static void build_inline_send_from_posted_buffer(void)
{
	struct ibv_qp_init_attr_ex init = { .send_cq = send_cq,
					    .recv_cq = recv_cq,
					    .cap = { 1, 1, 1, 1, 16 },
					    .qp_type = IBV_QPT_RC,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .pd = pd,
					    .send_ops_flags = IBV_QP_EX_WITH_SEND };
	struct ibv_sge sge = piece(mr, memory, 32);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
	struct ibv_qp_ex *builder;

	must(qp && (builder = ibv_qp_to_qp_ex(qp)));
	start_qp(qp, qp);
	fill('a');
	must(!ibv_post_recv(qp, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 },
			    &(struct ibv_recv_wr *){ NULL }));
	ibv_wr_start(builder);
	builder->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(builder);
	ibv_wr_set_inline_data(builder, memory + 16, 16);
	must(!ibv_wr_complete(builder) && succeeds(send_cq) && succeeds(recv_cq));
	must(is_all(memory, 'a', 32) && !ibv_destroy_qp(qp));
}

/* A program that posts one buffer for every receive cannot keep off it. */
static void post_buffer_twice(void)
{
	fill('a');
	must(post_receive(piece(mr, memory, 8)) && post_receive(piece(mr, memory, 8)));
	for (int value = 'b'; value <= 'c'; value++) {
		memset(memory + 8, value, 8);
		must(post_send(piece(mr, memory + 8, 8)) && succeeds(send_cq) && succeeds(recv_cq));
		must(is_all(memory, value, 8));
	}
}

/* The receive is only for the immediate data, and names the buffer that the WRITE fills. */
static void write_into_posted_buffer(void)
{
	fill('a');
	memset(memory + 100, 'b', 8);
	must(post_receive(piece(mr, memory, 16)));
	must(post_remote(IBV_WR_RDMA_WRITE_WITH_IMM, memory + 100, memory, 8, IBV_SEND_SIGNALED));
	must(succeeds(send_cq) && succeeds(recv_cq));
	must(is_all(memory, 'b', 8) && is_all(memory + 8, 'a', 8));
}

static void learn_of_read_from_later_completion(void)
{
	fill('a');
	memset(memory + 100, 'b', 8);
	must(post_remote(IBV_WR_RDMA_READ, memory, memory + 100, 8, 0));
	must(post_remote(IBV_WR_RDMA_WRITE, memory + 200, memory + 300, 8, IBV_SEND_SIGNALED));
	must(succeeds(send_cq) && is_all(memory, 'b', 8));
}

/* The receive stays posted, but the device has lost the right to its buffer. */
static void free_after_deregistering(void)
{
	char *block = calloc(1, 100);
	struct ibv_mr *region = ibv_reg_mr(pd, block, 100, RIGHTS);

	must(region && post_receive(piece(region, block, 100)) && !ibv_dereg_mr(region));
	must(is_all(block, 0, 100));
	free(block);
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
	open_pair(4, 4);
	overlap_regions();
	receive_into_send_buffer();
	use_shared_region_in_child();
	receive_less_than_posted();
	send_from_posted_buffer(0);
	send_from_posted_buffer(IBV_SEND_INLINE);
	build_inline_send_from_posted_buffer();
	post_buffer_twice();
	write_into_posted_buffer();
	learn_of_read_from_later_completion();
	destroy_qp_after_posting();
	free_after_deregistering();
	return close_all();
}
