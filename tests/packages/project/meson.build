project('user', 'c')
datagram = executable('datagram', 'datagram.c', dependencies: dependency('urcm'))
test('launched', find_program('urcm'), args: ['run', '--device=soft', '--require-traffic', datagram, '127.0.0.1'])
