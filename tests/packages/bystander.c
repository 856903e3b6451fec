/* Uses urcm, then loads each library in its arguments, and prints the file that it was given. */
#include <dlfcn.h>
#include <link.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct ibv_context **devices = rdma_get_devices(NULL);

	if (!devices || !devices[0])
		return 1;
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		struct link_map *file;

		if (!library || dlinfo(library, RTLD_DI_LINKMAP, &file))
			return 1;
		puts(file->l_name);
	}
	return 0;
}
