/*
 * The ibv_wr_* calls. They build ordinary work requests, which are posted together or not at all.
 * None can fail by itself, so the first error waits for ibv_wr_complete().
 */
#include <stdlib.h>

#include "base/names.h"
#include "strict/loans.h"
#include "verbs/calls.h"

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge inline_piece;
	struct ibv_sge sges[]; /* or the inline data, which the program may reuse at once */
};

struct builder {
	struct mutex lock; /* held from the start of a batch to its end */
	uint32_t opcodes;  /* a bit for each that the program asked for */
	struct ibv_qp_cap cap;
	struct work_queue requests;
	struct request *latest;
	int err;
};

static struct builder *builder_of(struct ibv_qp_ex *ex)
{
	return soft_qp(&ex->qp_base)->builder;
}

/* @refusal is evaluated only for a batch's first error, so that its reason is the one printed. */
#define fail(builder, refusal) ((builder)->err = (builder)->err ?: (refusal))

static void start(struct ibv_qp_ex *ex)
{
	struct builder *builder = builder_of(ex);

	mutex_lock_nested(&builder->lock);
	builder->requests.tail = builder->err = 0;
	builder->latest = NULL;
}

static void finish(struct ibv_qp_ex *ex)
{
	mutex_unlock(&builder_of(ex)->lock);
}

static int post_all(struct soft_qp *qp, const struct work_queue *requests)
{
	for (uint32_t i = 0; i < requests->tail; i++) {
		const struct request *request = work_queue_at(requests, i);
		int err = request->wr.opcode == WR_FLUSH ? sq_stage(qp, i, &request->wr, NULL)
							 : post_stage(qp, i, &request->wr);

		if (err)
			return err;
	}
	sq_post(qp, requests->tail);
	return 0;
}

static int end_batch(struct ibv_qp_ex *ex, int err)
{
	finish(ex);
	return verbs_result("ibv_wr_complete", err);
}

static int complete(struct ibv_qp_ex *ex)
{
#define as_batch_error(err) end_batch(ex, err)
	WATCH_CALL(ibv_wr_complete, as_batch_error);
	const struct builder *builder = builder_of(ex);
	int err = builder->err;

	if (!err && call_is_reentrant())
		err = -EDEADLK;
	if (!err && builder->latest) {
		struct soft_qp *qp = soft_qp(&ex->qp_base);

		qp_note_post(&ex->qp_base, &scope_);
		shard_lock(qp_shard(qp));
		err = post_all(qp, &builder->requests);
		shard_unlock(qp_shard(qp));
	}
	return end_batch(ex, err);
}

/* Operations */

/* In a batch that has failed, requests may overwrite one another. */
static struct ibv_send_wr *add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct builder *builder = builder_of(ex);

	if (!(builder->opcodes & 1U << opcode))
		fail(builder, refuse(EINVAL, "the QP's send_ops_flags do not include %s",
				     wr_opcode_name(opcode)));
	if (builder->requests.tail == builder->requests.depth)
		fail(builder, refuse(ENOMEM, "the batch is longer than max_send_wr, which is %u",
				     builder->requests.depth));
	builder->latest = work_queue_at(&builder->requests, builder->requests.tail++);
	builder->latest->wr = (struct ibv_send_wr){ .wr_id = ex->wr_id,
						    .opcode = opcode,
						    .send_flags = ex->wr_flags & ~IBV_SEND_INLINE };
	return &builder->latest->wr;
}

static struct ibv_send_wr *add_rdma(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				    uint64_t address)
{
	struct ibv_send_wr *wr = add(ex, opcode);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static struct ibv_send_wr *add_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				      uint32_t rkey, uint64_t address, uint64_t compare_add)
{
	struct ibv_send_wr *wr = add(ex, opcode);

	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.compare_add = compare_add;
	wr->wr.atomic.rkey = rkey;
	return wr;
}

static void compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t compare,
			 uint64_t swap)
{
	add_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare)->wr.atomic.swap = swap;
}

static void fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t addend)
{
	add_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, addend);
}

static void flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, size_t length,
		  uint8_t placement, uint8_t selectivity)
{
	qp_describe_flush(add(ex, WR_FLUSH), rkey, address, length, placement, selectivity);
}

static void bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		    const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = add(ex, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *info;
}

static void local_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add(ex, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	add_rdma(ex, IBV_WR_RDMA_READ, rkey, address);
}

static void rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	add_rdma(ex, IBV_WR_RDMA_WRITE, rkey, address);
}

static void rdma_write_immediate(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
				 __be32 immediate)
{
	add_rdma(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void send_plain(struct ibv_qp_ex *ex)
{
	add(ex, IBV_WR_SEND);
}

static void send_immediate(struct ibv_qp_ex *ex, __be32 immediate)
{
	add(ex, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void send_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add(ex, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

/* What is set on the latest */

/* NULL, and the batch fails, unless there is one and the setting @is_valid. */
static struct request *latest_if(struct ibv_qp_ex *ex, bool is_valid, const char *complaint)
{
	struct builder *builder = builder_of(ex);

	if (builder->latest && is_valid)
		return builder->latest;
	fail(builder,
	     refuse(EINVAL, "%s",
		    is_valid ? "an ibv_wr_set_* call came before any operation" : complaint));
	return NULL;
}

static void set_ud_address(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct request *request =
		latest_if(ex, ex->qp_base.qp_type == IBV_QPT_UD, "only a UD QP takes an address");

	if (!request)
		return;
	request->wr.wr.ud.ah = ah;
	request->wr.wr.ud.remote_qpn = qpn;
	request->wr.wr.ud.remote_qkey = qkey;
}

static void set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct request *request = latest_if(ex, ex->qp_base.qp_type == IBV_QPT_XRC_SEND,
					    "only an XRC_SEND QP takes an SRQ number");

	if (request)
		request->wr.qp_type.xrc.remote_srqn = srqn;
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	const struct builder *builder = builder_of(ex);
	/* An ATOMIC_WRITE's 8 bytes do not count as inline data, and fit in place of an SGE. */
	bool is_atomic = builder->latest && builder->latest->wr.opcode == WR_ATOMIC_WRITE;
	size_t room = is_atomic ? sizeof(uint64_t) : builder->cap.max_inline_data, length = 0;
	struct request *request;

	for (size_t i = 0; i < count; i++)
		length += MIN(buffers[i].length, room + 1);
	request = latest_if(ex, length <= room,
			    "the inline data is longer than the QP's max_inline_data");
	if (!request)
		return;
	for (size_t i = 0, offset = 0; i < count; offset += buffers[i++].length) {
		if (!buffers[i].length)
			continue;
		loans_return_inline_source((uintptr_t)buffers[i].addr, buffers[i].length);
		memcpy((uint8_t *)request->sges + offset, buffers[i].addr, buffers[i].length);
	}
	request->inline_piece = (struct ibv_sge){ (uintptr_t)request->sges, length };
	request->wr.sg_list = &request->inline_piece;
	request->wr.num_sge = 1;
	request->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline(struct ibv_qp_ex *ex, void *address, size_t length)
{
	set_inline_list(ex, 1, &(struct ibv_data_buf){ address, length });
}

/* The data is copied at once, and needs no registration. */
static void atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, const void *data)
{
	add_rdma(ex, WR_ATOMIC_WRITE, rkey, address);
	set_inline(ex, (void *)data, sizeof(uint64_t));
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct request *request = latest_if(ex, count <= builder_of(ex)->cap.max_send_sge,
					    "there are more SGEs than the QP's max_send_sge");

	if (!request)
		return;
	for (size_t i = 0; i < count; i++)
		request->sges[i] = sges[i];
	request->wr.sg_list = request->sges;
	request->wr.num_sge = (int)count;
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ address, length, lkey });
}

/* Making one */

static void set_calls(struct qp_handle *handle)
{
	struct ibv_qp_ex *ex = &handle->ex;

	handle->newer_ex.wr_atomic_write = atomic_write;
	handle->newer_ex.wr_flush = flush;
	ex->wr_start = start;
	ex->wr_complete = complete;
	ex->wr_abort = finish;
	ex->wr_atomic_cmp_swp = compare_swap;
	ex->wr_atomic_fetch_add = fetch_add;
	ex->wr_bind_mw = bind_mw;
	ex->wr_local_inv = local_invalidate;
	ex->wr_rdma_read = rdma_read;
	ex->wr_rdma_write = rdma_write;
	ex->wr_rdma_write_imm = rdma_write_immediate;
	ex->wr_send = send_plain;
	ex->wr_send_imm = send_immediate;
	ex->wr_send_inv = send_invalidate;
	ex->wr_set_ud_addr = set_ud_address;
	ex->wr_set_xrc_srqn = set_xrc_srqn;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
}

/* The opcode that a bit of send_ops_flags stands for. Up to TSO, the two numbers are equal. */
static enum ibv_wr_opcode opcode_of(unsigned bit)
{
	if (UINT64_C(1) << bit == QP_EX_WITH_FLUSH)
		return WR_FLUSH;
	if (UINT64_C(1) << bit == QP_EX_WITH_ATOMIC_WRITE)
		return WR_ATOMIC_WRITE;
	return MIN(bit, (unsigned)IBV_WR_TSO);
}

int builder_create(struct soft_qp *qp, uint64_t operations)
{
	const struct ibv_qp_cap *cap = &qp->core.attr.cap;
	uint32_t opcodes = 0;

	for (unsigned bit = 0; bit < 64; bit++) {
		if (!(operations >> bit & 1))
			continue;
		if (!qp_type_supports(qp->core.type, opcode_of(bit)))
			return refuse(EOPNOTSUPP,
				      "a QP of type %s does not support bit %u of send_ops_flags",
				      qp_type_name(qp->core.type), bit);
		opcodes |= 1U << opcode_of(bit);
	}
	qp->builder = malloc(sizeof(*qp->builder));
	if (!qp->builder)
		return -ENOMEM;
	*qp->builder = (struct builder){ .lock = MUTEX_INIT(MUTEX_BATCH),
					 .opcodes = opcodes,
					 .cap = *cap };
	set_calls(&qp->first);
	return work_queue_init(
		&qp->builder->requests, cap->max_send_wr,
		sizeof(struct request) +
			MAX(cap->max_inline_data, cap->max_send_sge * sizeof(struct ibv_sge)));
}

void builder_free(struct builder *builder)
{
	if (builder)
		work_queue_free(&builder->requests);
	free(builder);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	if (!qp || !qp_handle(qp)->ex.wr_start)
		return verbs_null(refuse_null(qp)
					  ?: refuse(EOPNOTSUPP, "the QP was created without "
								"IBV_QP_INIT_ATTR_SEND_OPS_FLAGS"));
	return &qp_handle(qp)->ex;
}
