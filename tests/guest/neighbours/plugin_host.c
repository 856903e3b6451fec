/*
 * plugin_host PLUGIN NAME...: once urcm's loop is running, none of the names is defined and none is
 * a loaded library, and the plugin gets its own event_add().
 */
#include <dlfcn.h>
#include <error.h>
#include <rdma/rdma_cma.h>

int main(int argc, char **argv)
{
	int (*gets_its_own)(void);
	void *plugin;

	if (dlerror() || !rdma_create_event_channel())
		error(1, 0, "urcm has left an error, or does not start");
	for (int i = 2; i < argc; i++)
		if (dlsym(RTLD_DEFAULT, argv[i]) || dlopen(argv[i], RTLD_LAZY | RTLD_NOLOAD))
			error(1, 0, "the program has been given %s", argv[i]);
	plugin = dlopen(argv[1], RTLD_NOW);
	gets_its_own = plugin ? dlsym(plugin, "gets_its_own") : NULL;
	return !gets_its_own || !gets_its_own();
}
