/* Carrying out urcm inject. */
#include "process/injection.h"
#include "verbs/calls.h"

static struct soft_qp *find_qp(struct driver *driver, uint32_t qpn)
{
	struct fabric_shard *shard = driver->fabric->slot_owners[slot_of_qpn(qpn)];

	return shard ? qp_table_find(driver, shard, qpn) : NULL;
}

/* Only the general path loses packets. The caller holds every shard's lock. */
static void watch_all_qps(struct driver *driver)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		list_for_each(node, &driver->shards[i].qps)
			container_of(node, struct soft_qp, in_shard)->is_watched = true;
}

static const char *harm_devices(struct driver *driver, const struct injection *injection)
{
	static const enum nic_fault faults[] = {
		[INJECT_PORT_DOWN] = NIC_FAULT_PORT_DOWN,
		[INJECT_PORT_UP] = NIC_FAULT_PORT_UP,
		[INJECT_FATAL] = NIC_FAULT_FATAL,
		[INJECT_REMOVAL] = NIC_FAULT_REMOVAL,
		[INJECT_ADDR_CHANGE] = NIC_FAULT_ADDR_CHANGE,
	};
	struct host *host = &driver->fabric->host;
	const char *complaint = "it has no such device";

	for (struct nic *nic = host->nics; nic < host->nics + host->nic_count; nic++) {
		if (nic->is_forced_out ||
		    (injection->device && strcmp(injection->device, nic->names.device) != 0))
			continue;
		host_inject(host, nic, faults[injection->kind]);
		complaint = NULL;
	}
	if (!complaint && injection->kind == INJECT_PORT_DOWN) {
		runtime_lock_others(driver->runtime);
		driver->fabric->has_downed_port = true;
		watch_all_qps(driver);
		runtime_unlock_others(driver->runtime);
	}
	return complaint;
}

static const char *harm_qp(struct driver *driver, const struct injection *injection)
{
	struct soft_qp *qp = find_qp(driver, injection->qpn);
	const char *complaint = NULL;

	if (!qp)
		return "it has no such QP";
	shard_lock_too(qp_shard(qp));
	if (qp->core.attr.qp_state == IBV_QPS_RESET)
		complaint = "that QP is in RESET";
	else if (injection->kind == INJECT_CUT)
		qp->is_cut = qp->is_watched = true;
	else
		qp_fail_fatally(&qp->core, "urcm inject has asked for that");
	shard_unlock_too(qp_shard(qp));
	return complaint;
}

const char *driver_inject(struct driver *driver, const char *text)
{
	struct injection injection;
	const char *complaint = injection_read(&injection, text);

	if (complaint)
		return complaint;
	log_debug("injecting %s", text);
	if (injection.kind < INJECT_QP_ERROR)
		return harm_devices(driver, &injection);
	if (injection.kind < INJECT_PLAN)
		return harm_qp(driver, &injection);
	runtime_lock_others(driver->runtime);
	faults_set(&driver->fabric->faults, &injection.plan);
	watch_all_qps(driver);
	runtime_unlock_others(driver->runtime);
	return NULL;
}
