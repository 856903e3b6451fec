/*
 * The parts of libibverbs' ABI that we provide but that the installed <infiniband/verbs.h> may not
 * declare yet. Each name is libibverbs' without its IBV_ or ibv_ prefix.
 */
#pragma once

#include <infiniband/verbs.h>

#define WR_FLUSH ((enum ibv_wr_opcode)14)
#define WR_ATOMIC_WRITE ((enum ibv_wr_opcode)15)
#define WC_FLUSH ((enum ibv_wc_opcode)8)
#define WC_ATOMIC_WRITE ((enum ibv_wc_opcode)9)

enum { QP_EX_WITH_FLUSH = 1 << 11, QP_EX_WITH_ATOMIC_WRITE = 1 << 12 };
enum { ACCESS_FLUSH_GLOBAL = 1 << 8, ACCESS_FLUSH_PERSISTENT = 1 << 9 };
enum { ODP_SUPPORT_FLUSH = 1 << 6, ODP_SUPPORT_ATOMIC_WRITE = 1 << 7 };

/* A flush's placement types, which are bits, and its selectivity levels. */
enum { FLUSH_GLOBAL = 1, FLUSH_PERSISTENT = 2 };
enum { FLUSH_RANGE, FLUSH_MR };

/* Bits of device_cap_flags_ex. Only the kernel's headers name them, with the prefix IB_UVERBS_. */
#define DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)

enum { CQ_INIT_ATTR_MASK_PD = 1 << 1 };

/* The member of struct ibv_cq_init_attr_ex that follows flags, or NULL if the mask lacks it. */
static inline struct ibv_pd *cq_init_attr_parent_domain(const struct ibv_cq_init_attr_ex *attr)
{
	size_t offset = offsetof(struct ibv_cq_init_attr_ex, flags) + sizeof(attr->flags);

	return attr->comp_mask & CQ_INIT_ATTR_MASK_PD
		       ? *(struct ibv_pd *const *)((const char *)attr + offset)
		       : NULL;
}

/* struct ibv_qp_ex, with the members that follow wr_abort. */
struct qp_ex {
	char older_members[offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void (*)(void))];
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				const void *data);
	void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
			 uint8_t placement, uint8_t selectivity);
};

enum {
	REG_MR_MASK_IOVA = 1 << 0,
	REG_MR_MASK_ADDR = 1 << 1,
	REG_MR_MASK_FD = 1 << 2,
	REG_MR_MASK_FD_OFFSET = 1 << 3,
	REG_MR_MASK_DMAH = 1 << 4,
	REG_MR_MASK_BUF = 1 << 5,
};

struct ibv_buf;

/* The program's structure may end before the members that its mask does not name. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct ibv_buf *buf;
};

/* These have other names in C, so that they cannot conflict with a header that declares them. */
void *verbs_alloc_buf(struct ibv_pd *pd, size_t size,
		      struct ibv_buf **buf) __asm__("ibv_alloc_buf");
void verbs_free_buf(struct ibv_buf *buf) __asm__("ibv_free_buf");
int verbs_export_buf_dmabuf_fd(struct ibv_buf *buf) __asm__("ibv_export_buf_dmabuf_fd");
struct ibv_mr *verbs_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length,
				int access) __asm__("ibv_reg_buf_mr");
struct ibv_mr *verbs_reg_mr_ex(struct ibv_pd *pd,
			       struct mr_init_attr *attr) __asm__("ibv_reg_mr_ex");
int verbs_query_port_speed(struct ibv_context *context, uint32_t port_num,
			   uint64_t *speed) __asm__("ibv_query_port_speed");
