LDLIBS += $(shell pkg-config --cflags --libs urcm)

test: datagram
	./datagram 127.0.0.1
