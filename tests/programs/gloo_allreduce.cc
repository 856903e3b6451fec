/* gloo_allreduce RANK RANKS DIRECTORY: sums by Gloo's ibverbs transport, and checks each result. */
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <iostream>
#include <list>

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	const int rank = std::stoi(argv[1]), ranks = std::stoi(argv[2]);
	auto device = gloo::transport::ibverbs::CreateDevice({ "urcm0", 1, 0 });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
	gloo::rendezvous::FileStore store(argv[3]);
	std::list<gloo::AllreduceRing<int>> rings;

	context->connectFullMesh(store, device);
	for (const int count : { 1, 1000, 1 << 18 }) {
		std::vector<int> numbers(count);

		for (int i = 0; i < count; i++)
			numbers[i] = (rank + 1) * (i + 1);
		rings.emplace_back(context, std::vector<int *>{ numbers.data() }, count).run();
		for (int i = 0; i < count; i++) {
			if (numbers[i] != ranks * (ranks + 1) / 2 * (i + 1)) {
				std::cout << "sum " << i << " of " << count << " is wrong\n";
				return 1;
			}
		}
	}
	/* Gloo does not wait for its last sends, and aborts if a ring or a peer goes before they
	 * end. */
	store.set("done" + std::to_string(rank), { 1 });
	for (int other = 0; other < ranks; other++)
		store.wait({ "done" + std::to_string(other) });
	std::exit(0);
}
