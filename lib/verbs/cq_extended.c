/* Extended CQs, which are read an entry and a field at a time, and the clock that stamps them. */
#include "base/clock.h"
#include "verbs/calls.h"

enum {
	STAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	KNOWN_MEMBERS = IBV_CQ_INIT_ATTR_MASK_FLAGS | CQ_INIT_ATTR_MASK_PD,
	KNOWN_FIELDS = IBV_WC_STANDARD_FLAGS | STAMPS,
	KNOWN_FLAGS = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
};

void cq_stamp(struct cq_entry *entry)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	entry->device_ns = clock_now_ns();
	entry->wall_ns = clock_ns_of(&now);
}

/* As on hardware, all of the ticks are in tv_nsec, unless that is too narrow for them. */
int soft_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (!values || values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return verbs_errno(refuse_null(values)
					   ?: refuse(EINVAL, "comp_mask has unknown bits: %#x",
						     values->comp_mask));
	if (values->comp_mask)
		values->raw_clock = sizeof(long) < sizeof(uint64_t)
					    ? clock_timespec(clock_now_ns())
					    : (struct timespec){ .tv_nsec = (long)clock_now_ns() };
	return 0;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct soft_cq *cq = container_of(ex, struct soft_cq, ex);
	int count = (load_relaxed(&calls_are_watched) ? cq_poll_watched : cq_poll)(
		cq, 1, &cq->current, cq->entries.entry_size);

	if (count <= 0)
		return count ? -count : ENOENT;
	ex->status = cq->current.wc.status;
	ex->wr_id = cq->current.wc.wr_id;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	mutex_unlock(&container_of(ex, struct soft_cq, ex)->batch);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int err;

	if (attr && attr->comp_mask)
		return verbs_result("ibv_start_poll", refuse(EINVAL, "comp_mask is not 0"));
	mutex_lock_nested(&container_of(ex, struct soft_cq, ex)->batch);
	err = next_poll(ex);
	if (err)
		end_poll(ex);
	return err;
}

#define READER(type, name, member)                                                                 \
	static type read_##name(struct ibv_cq_ex *ex)                                              \
	{                                                                                          \
		return container_of(ex, struct soft_cq, ex)->current.member;                       \
	}

READER(enum ibv_wc_opcode, opcode, wc.opcode)
READER(uint32_t, vendor_err, wc.vendor_err)
READER(uint32_t, byte_len, wc.byte_len)
READER(__be32, imm_data, wc.imm_data)
READER(uint32_t, qp_num, wc.qp_num)
READER(uint32_t, src_qp, wc.src_qp)
READER(unsigned, wc_flags, wc.wc_flags)
READER(uint32_t, slid, wc.slid)
READER(uint8_t, sl, wc.sl)
READER(uint8_t, dlid_path_bits, wc.dlid_path_bits)
READER(uint64_t, completion_ts, device_ns)
READER(uint64_t, completion_wallclock_ns, wall_ns)

static void set_calls(struct ibv_cq_ex *ex)
{
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_completion_wallclock_ns;
}

static int check_parent_domain(struct ibv_pd *pd)
{
	int err = pd_check(pd);

	return err || pd_protection(pd) != pd ? err
					      : refuse(EINVAL, "parent_domain is an ordinary PD");
}

struct ibv_cq_ex *soft_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	WATCH_CALL(ibv_create_cq, verbs_null);
	uint32_t flags = attr && attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct soft_cq *cq;

	if (!attr)
		return verbs_null(refuse_null(attr));
	if (attr->comp_mask & ~KNOWN_MEMBERS)
		return verbs_null(refuse_bits("comp_mask", attr->comp_mask & ~KNOWN_MEMBERS));
	if (attr->comp_mask & CQ_INIT_ATTR_MASK_PD &&
	    verbs_errno(check_parent_domain(cq_init_attr_parent_domain(attr))))
		return NULL;
	if (flags & ~KNOWN_FLAGS)
		return verbs_null(refuse_bits("flags", flags & ~KNOWN_FLAGS));
	if (attr->wc_flags & ~(uint64_t)KNOWN_FIELDS)
		return verbs_null(
			refuse_bits("wc_flags", attr->wc_flags & ~(uint64_t)KNOWN_FIELDS));
	cq = cq_create(context, attr,
		       attr->wc_flags & STAMPS ? sizeof(struct cq_entry) : sizeof(struct ibv_wc));
	if (!cq)
		return NULL;
	cq->ignores_overflow = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	set_calls(&cq->ex);
	return &cq->ex;
}
