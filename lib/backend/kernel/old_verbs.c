/* Stand-ins for the calls that lib/api makes and that an old libibverbs does not have. */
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
