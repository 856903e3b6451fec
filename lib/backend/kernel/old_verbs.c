/* Stand-ins for the calls that we make and that an old libibverbs does not have. */
#include <errno.h>
#include <infiniband/verbs.h>

#if defined(HAVE_OLD_VERBS) && !HAVE_DECL_IBV_GET_DEVICE_INDEX
int ibv_get_device_index(struct ibv_device *device)
{
	return -1;
}
#endif

#if defined(HAVE_OLD_VERBS) && !HAVE_DECL_IBV_SET_ECE
int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return EOPNOTSUPP;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return EOPNOTSUPP;
}
#endif

#if defined(HAVE_OLD_VERBS) && !HAVE_DECL_IBV_QUERY_GID_EX
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size)
{
	return -EOPNOTSUPP;
}
#endif
