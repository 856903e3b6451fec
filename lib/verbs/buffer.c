/* Buffers that the device allocates for the program, and ibv_reg_mr_ex(), which can name one. */
#include <stdlib.h>
#include <sys/mman.h>

#include "verbs/calls.h"

struct ibv_buf {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

/* The memory is page-aligned and zeroed. */
EXPORT void *verbs_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	int err = size ? refuse_null(pd) ?: refuse_null(buf) : refuse(EINVAL, "size is 0");
	struct ibv_buf *new = err ? verbs_null(err) : malloc(sizeof(*new));
	void *start;

	if (!new)
		return NULL;
	start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED) {
		free(new);
		return verbs_null(-ENOMEM);
	}
	*new = (struct ibv_buf){ pd, start, size };
	*buf = new;
	return start;
}

EXPORT void verbs_free_buf(struct ibv_buf *buf)
{
	if (buf)
		munmap(buf->start, buf->size);
	free(buf);
}

/* ENODATA is the documented answer for a buffer of ordinary memory. */
EXPORT int verbs_export_buf_dmabuf_fd(struct ibv_buf *buf)
{
	return verbs_minus_one(refuse_null(buf)
				       ?: refuse(ENODATA, "the buffer is ordinary memory"));
}

static bool contains(const struct ibv_buf *buf, const void *address, size_t length)
{
	uintptr_t offset = (uintptr_t)address - (uintptr_t)buf->start;

	return offset <= buf->size && length <= buf->size - offset;
}

static int check(const struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	enum { FD_PARTS = REG_MR_MASK_FD | REG_MR_MASK_FD_OFFSET };
	uint64_t mask = attr->comp_mask;

	if (mask & REG_MR_MASK_ADDR ? mask & FD_PARTS
				    : !(mask & REG_MR_MASK_FD) || mask & REG_MR_MASK_BUF)
		return refuse(EINVAL,
			      "comp_mask must name either an address or a dma-buf descriptor");
	if (mask & ~(uint64_t)(REG_MR_MASK_ADDR | REG_MR_MASK_IOVA | REG_MR_MASK_BUF))
		return refuse(EOPNOTSUPP,
			      "the device can register only addresses and its own buffers");
	if (mask & REG_MR_MASK_BUF &&
	    (!attr->buf || attr->buf->pd != pd || !contains(attr->buf, attr->addr, attr->length)))
		return refuse(EINVAL, "buf is not a buffer of this PD that contains the range");
	return 0;
}

EXPORT struct ibv_mr *verbs_reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr)
{
	int err = refuse_null(attr) ?: check(pd, attr);

	if (err)
		return verbs_null(err);
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				attr->comp_mask & REG_MR_MASK_IOVA ? attr->iova
								   : (uintptr_t)attr->addr,
				attr->access);
}

EXPORT struct ibv_mr *verbs_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
				       size_t length, int access)
{
	struct mr_init_attr attr = { .comp_mask = REG_MR_MASK_ADDR | REG_MR_MASK_BUF,
				     .buf = buf,
				     .addr = addr,
				     .length = length,
				     .access = access };

	return verbs_reg_mr_ex(pd, &attr);
}
