cmake_minimum_required(VERSION 3.13)
project(user C)
enable_testing()

find_package(urcm 0.1 REQUIRED)
add_executable(datagram datagram.c)
target_link_libraries(datagram urcm::urcm)

add_test(NAME linked COMMAND datagram 127.0.0.1)
urcm_add_test(NAME launched OPTIONS --device soft --require-traffic COMMAND datagram 127.0.0.1)
urcm_add_test(NAME with_options OPTIONS --device soft --nic other0=lo
  COMMAND sh -c "cd /sys/class/infiniband; test -d other0")
urcm_add_test(NAME on_hosts HOSTS 2 COMMAND getent hosts host2)
