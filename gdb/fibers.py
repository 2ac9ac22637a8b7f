"""gdb commands for the Lua module `fiber`, in a live process or a core file.

    (gdb) source fibers.py
    (gdb) info fibers
    (gdb) fiber-bt 102

They only read memory, and need the module's debug information (-g).
"""
import contextlib
import re

import gdb
import gdb.unwinder


def lookup_type(name):
    """The module's own: a host may have a `struct fiber` too."""
    return listings_symbol().symtab.objfile.lookup_static_symbol(
        name, gdb.SYMBOL_STRUCT_DOMAIN).type


def listings_symbol():
    # Link-time optimisation also leaves a twin that has no address.
    for symbol in gdb.lookup_static_symbols('fiber_listings'):
        if symbol.addr_class == gdb.SYMBOL_LOC_STATIC:
            return symbol
    raise gdb.GdbError('The module fiber is not loaded, or was built without -g.')


def container_of(pointer, struct, member):
    address = int(pointer) - struct[member].bitpos // 8
    return gdb.Value(address).cast(struct.pointer())


def each(head, struct, member):
    link, seen = head['next'], {int(head.address)}
    while int(link) not in seen:
        seen.add(int(link))
        yield container_of(link, struct, member)
        link = link['next']


class Fiber:
    def __init__(self, state_number, runtime, core):
        self.state_number = state_number
        self.core = core
        self.lua = core.cast(runtime['main'].type.pointer())
        self.scheduler = runtime['scheduler']
        self.id = int(core['id'])
        self.is_main = core == self.scheduler['main']
        self.is_running = core == self.scheduler['current']

    def name(self):
        name = self.core['name']
        return name.string(errors='replace') if name else 'main' if self.is_main else 'lua'

    def status(self):
        wait = self.core['wait']
        if wait['kind']:
            return 'waits in ' + (wait['reason'] or wait['kind']['name']).string(errors='replace')
        if self.is_running:
            return 'running'
        return 'not started' if self.lua['start_count'] else 'ready'

    def stacks(self):
        """Innermost first: a resumable's side stack, then that of its driver."""
        stack = self.core['stack']
        while stack:
            yield stack
            entry = stack['context']['entry']
            if not entry or 'run_fibers' in str(entry):
                return
            stack = stack.cast(lookup_type('side_stack').pointer())['drivers_stack']


def all_fibers():
    listings = each(listings_symbol().value(), lookup_type('runtime_listing'), 'in_process')
    for number, listing in enumerate(listings, 1):
        runtime = listing['runtime']
        scheduler = runtime['scheduler']
        for core in each(scheduler['fibers'], scheduler['main'].type.target(), 'in_scheduler'):
            yield Fiber(number, runtime, core)


class FrameId:
    def __init__(self, sp, pc):
        self.sp, self.pc = sp, pc


class ParkedStack(gdb.unwinder.Unwinder):
    """Shows a parked stack as the caller of the newest frame, since the registers of a core file
    cannot be set."""

    def __init__(self):
        super().__init__('fiber')
        self.enabled = False
        self.sp = self.pc = self.newest_sp = self.newest_pc = None

    def __call__(self, frame):
        sp, pc = frame.read_register('sp'), frame.read_register('pc')
        if (int(sp), int(pc)) != (self.newest_sp, self.newest_pc):
            return None
        # gdb stops at a caller that lies deeper in the stack than its callee.
        info = frame.create_unwind_info(FrameId(gdb.Value(self.sp - 16).cast(sp.type), pc))
        info.add_saved_register('sp', gdb.Value(self.sp).cast(sp.type))
        info.add_saved_register('pc', gdb.Value(self.pc).cast(pc.type))
        return info

    @contextlib.contextmanager
    def showing(self, sp):
        newest = gdb.newest_frame()
        self.newest_sp, self.newest_pc = int(newest.read_register('sp')), newest.pc()
        self.sp, self.pc = sp, int(gdb.parse_and_eval('(char *)&fiber_context_parked'))
        self.enabled = True
        gdb.invalidate_cached_frames()
        try:
            yield
        finally:
            self.enabled = False
            gdb.invalidate_cached_frames()


parked_stack = ParkedStack()
gdb.unwinder.register_unwinder(None, parked_stack, replace=True)


def print_parked(stack, options):
    context = stack['context']
    if not any(field.name == 'stack_pointer' for field in context.type.fields()):
        raise gdb.GdbError('Parked stacks cannot be shown in a build with the ucontext switch.')
    if not context['stack_pointer']:
        print('Its stack is not in this core file: gcore leaves out those past the first 512.')
        return
    with parked_stack.showing(int(context['stack_pointer'])):
        frames = re.split(r'^#\d+ +', gdb.execute('backtrace ' + options, to_string=True),
                          flags=re.MULTILINE)[1:]
    switch = next((i for i, frame in enumerate(frames) if 'fiber_context_' in frame), -1)
    for number, frame in enumerate(frames[switch + 1:]):
        print('#%-2d %s' % (number, frame), end='')


def print_running(fiber, options):
    """A running fiber has saved nothing: its frames are those of some thread."""
    memory = fiber.core['stack']['stack'] if fiber.core['stack'] else None
    selected, threads = gdb.selected_thread(), gdb.selected_inferior().threads()
    try:
        for thread in threads:
            thread.switch()
            sp = int(gdb.newest_frame().read_register('sp'))
            if len(threads) == 1 or (memory and int(memory['bottom']) <= sp < int(memory['top'])):
                print('It is on thread %d.' % thread.num)
                gdb.execute('backtrace ' + options)
                return
    finally:
        selected.switch()
    print("It is on a thread's own stack: see `thread apply all backtrace`.")


def print_stacks(fiber, options):
    print('Fiber %d of state %d (%s), %s:'
          % (fiber.id, fiber.state_number, fiber.name(), fiber.status()))
    stacks = list(fiber.stacks())
    if fiber.is_running:
        print_running(fiber, options)
    elif not stacks or fiber.lua['start_count']:
        print('It holds no C stack.' if not stacks else 'It has no C frames yet.')
        return
    else:
        print_parked(stacks[0], options)
    for stack in stacks[1:]:
        print('That is a resumable, which it has resumed from:')
        print_parked(stack, options)


class InfoFibers(gdb.Command):
    """List the fibers of every Lua state. A * marks the current one of each."""

    def __init__(self):
        super().__init__('info fibers', gdb.COMMAND_STATUS)

    def invoke(self, argument, from_tty):
        row = '{:1} {:<5} {:<8} {:<20} {:<7} {:<18} {}'.format
        fibers = list(all_fibers())
        print(row('', 'State', 'Id', 'Name', 'C stack', 'lua_State', 'Status'))
        for fiber in fibers:
            print(row('*' if fiber.is_running else '', fiber.state_number, fiber.id, fiber.name(),
                      'yes' if fiber.core['stack'] else 'none',
                      hex(int(fiber.lua['suspended_in'])), fiber.status()))


class FiberBacktrace(gdb.Command):
    """Show the C stack of a fiber.
Usage: fiber-bt [STATE.]ID|all [full]
With `full`, local variables are shown too."""

    def __init__(self):
        super().__init__('fiber-bt', gdb.COMMAND_STACK)

    def invoke(self, argument, from_tty):
        match = re.fullmatch(r'(?:all|(?:(\d+)\.)?(\d+))(?:\s+-?(full))?', argument.strip().lower())
        if not match:
            raise gdb.GdbError('Usage: fiber-bt [STATE.]ID|all [full]')
        state, fiber_id, options = match.groups('')
        fibers = [fiber for fiber in all_fibers()
                  if fiber_id in ('', str(fiber.id)) and state in ('', str(fiber.state_number))]
        if not fibers:
            raise gdb.GdbError('There is no such fiber: see `info fibers`.')
        for fiber in fibers:
            print_stacks(fiber, options)


InfoFibers()
FiberBacktrace()
