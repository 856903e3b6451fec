#include "verbs/driver.h"

#include "verbs/calls.h"

void driver_init(struct driver *driver, struct fabric *fabric)
{
	strict_prepare(driver);
	driver->fabric = fabric;
	driver->runtime = fabric->runtime;
	driver->windows_lock = (struct lock)LOCK_INIT(LOCK_MEMORY_WINDOWS);
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		list_init(&driver->shards[i].qps);
	list_init(&driver->xrc_domains);
	list_init(&driver->attachments);
	driver->async_reserve.entries = driver->spare_async_events;
	driver->async_reserve.entry_size = sizeof(*driver->spare_async_events);
}

void driver_reset(struct driver *driver)
{
	qp_table_stop(driver, NULL);
	xrc_release_names(driver);
}
