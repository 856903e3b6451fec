/*
 * Shorthands for the commonest verbs, on the PD, QP, SRQ and CQs of an id.
 * Unless a comment says otherwise, each returns 0, or -1 with errno set.
 */
#ifndef RDMA_VERBS_H
#define RDMA_VERBS_H

#include <assert.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Make id->srq, which a QP made for the id afterwards receives from. */
int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr);
void rdma_destroy_srq(struct rdma_cm_id *id);

/* Turn the error number that a verb returns into -1 and errno. */
static inline int rdma_seterrno(int ret)
{
	if (ret == 0)
		return 0;
	errno = ret;
	return -1;
}

/* Register memory for local use, and for the peer to read or write. NULL on failure. */

static inline struct ibv_mr *rdma_reg_msgs(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_LOCAL_WRITE);
}

static inline struct ibv_mr *rdma_reg_read(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_LOCAL_WRITE);
}

static inline struct ibv_mr *rdma_reg_write(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE);
}

static inline int rdma_dereg_mr(struct ibv_mr *mr)
{
	return rdma_seterrno(ibv_dereg_mr(mr));
}

/* Names that begin with urcm__ serve this header, and are not for programs. */

static inline struct ibv_sge urcm__sge(void *addr, size_t length, const struct ibv_mr *mr)
{
	/* A length that does not fit becomes one that every device refuses. */
	struct ibv_sge sge = { (uintptr_t)addr, length < UINT32_MAX ? (uint32_t)length : UINT32_MAX,
			       mr ? mr->lkey : 0 };

	return sge;
}

static inline struct ibv_send_wr urcm__request(enum ibv_wr_opcode opcode, void *context,
					       struct ibv_sge *sgl, int nsge, int flags)
{
	struct ibv_send_wr wr;

	memset(&wr, 0, sizeof(wr));
	wr.wr_id = (uintptr_t)context;
	wr.sg_list = sgl;
	wr.num_sge = nsge;
	wr.opcode = opcode;
	wr.send_flags = (unsigned int)flags;
	return wr;
}

static inline int urcm__post(struct rdma_cm_id *id, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *refused;

	return rdma_seterrno(id->qp ? ibv_post_send(id->qp, wr, &refused) : EINVAL);
}

static inline int urcm__post_rdma(struct rdma_cm_id *id, struct ibv_send_wr wr,
				  uint64_t remote_addr, uint32_t rkey)
{
	wr.wr.rdma.remote_addr = remote_addr;
	wr.wr.rdma.rkey = rkey;
	return urcm__post(id, &wr);
}

/* A completion can slip in before the CQ is armed, so it is polled once more after that. */
static inline int urcm__await(struct ibv_cq *cq, struct ibv_comp_channel *channel,
			      struct ibv_wc *wc)
{
	int is_armed = 0, count;
	struct ibv_cq *woken;
	void *context;

	if (!cq)
		return rdma_seterrno(EINVAL);
	while ((count = ibv_poll_cq(cq, 1, wc)) == 0) {
		if (is_armed ? ibv_get_cq_event(channel, &woken, &context)
			     : rdma_seterrno(ibv_req_notify_cq(cq, 0)))
			return -1;
		if (is_armed)
			ibv_ack_cq_events(woken, 1);
		is_armed = !is_armed;
	}
	return count < 0 ? rdma_seterrno(EIO) : count;
}

/* Post a scatter-gather list. @context comes back as the completion's wr_id. */

static inline int rdma_post_recvv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge)
{
	struct ibv_recv_wr wr = { (uintptr_t)context, NULL, sgl, nsge }, *refused;

	if (id->srq)
		return rdma_seterrno(ibv_post_srq_recv(id->srq, &wr, &refused));
	return rdma_seterrno(id->qp ? ibv_post_recv(id->qp, &wr, &refused) : EINVAL);
}

static inline int rdma_post_sendv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags)
{
	struct ibv_send_wr wr = urcm__request(IBV_WR_SEND, context, sgl, nsge, flags);

	return urcm__post(id, &wr);
}

static inline int rdma_post_readv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	return urcm__post_rdma(id, urcm__request(IBV_WR_RDMA_READ, context, sgl, nsge, flags),
			       remote_addr, rkey);
}

static inline int rdma_post_writev(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				   int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	return urcm__post_rdma(id, urcm__request(IBV_WR_RDMA_WRITE, context, sgl, nsge, flags),
			       remote_addr, rkey);
}

/* Post one buffer. @mr may be NULL with IBV_SEND_INLINE. */

static inline int rdma_post_recv(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr)
{
	struct ibv_sge sge = urcm__sge(addr, length, mr);

	return rdma_post_recvv(id, context, &sge, 1);
}

static inline int rdma_post_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags)
{
	struct ibv_sge sge = urcm__sge(addr, length, mr);

	return rdma_post_sendv(id, context, &sge, 1, flags);
}

static inline int rdma_post_read(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge sge = urcm__sge(addr, length, mr);

	return rdma_post_readv(id, context, &sge, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_write(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				  struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge sge = urcm__sge(addr, length, mr);

	return rdma_post_writev(id, context, &sge, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_ud_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				    struct ibv_mr *mr, int flags, struct ibv_ah *ah,
				    uint32_t remote_qpn)
{
	struct ibv_sge sge = urcm__sge(addr, length, mr);
	struct ibv_send_wr wr = urcm__request(IBV_WR_SEND, context, &sge, 1, flags);

	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = remote_qpn;
	wr.wr.ud.remote_qkey = RDMA_UDP_QKEY;
	return urcm__post(id, &wr);
}

/* Sleep until a CQ that rdma_create_qp() made has a completion. Returns 1, or -1 with errno set. */

static inline int rdma_get_send_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return urcm__await(id->send_cq, id->send_cq_channel, wc);
}

static inline int rdma_get_recv_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return urcm__await(id->recv_cq, id->recv_cq_channel, wc);
}

#ifdef __cplusplus
}
#endif

#endif
