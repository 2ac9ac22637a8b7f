#include "stack/switch.h"

#include <signal.h>
#include <stdlib.h>

#include "stack/exceptions.h"

#ifdef FIBER_TSAN
#include <sanitizer/tsan_interface.h>
#define IS_THREAD_SANITIZED true
#else
#define IS_THREAD_SANITIZED false
#endif
#if __has_include(<valgrind/valgrind.h>)
#include <valgrind/valgrind.h>
#else
#define VALGRIND_STACK_REGISTER(bottom, top) 0
#define VALGRIND_STACK_DEREGISTER(id) (void)(id)
#endif

/* AddressSanitizer must hear of every switch, even if it is only the host that was built with it.
 * Where it is absent, these are NULL. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define WEAK __attribute__((weak, visibility("default")))
WEAK void __sanitizer_start_switch_fiber(void **fake_stack, const void *bottom, size_t size);
WEAK void __sanitizer_finish_switch_fiber(void *fake_stack, const void **bottom, size_t *size);
WEAK void __asan_unpoison_memory_region(const volatile void *start, size_t size);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* `fake_stack` is NULL when `from` will never run again. */
static void announce_switch(struct context *from, struct context *to, void **fake_stack)
{
    to->switched_from = from;
    if (__sanitizer_start_switch_fiber != NULL)
        __sanitizer_start_switch_fiber(fake_stack, to->bottom, to->size);
#ifdef FIBER_TSAN
    from->tsan_fiber = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(to->tsan_fiber, 0);
#endif
}

/* This is also how the bounds of the OS thread's own stack become known. */
static void announce_arrival(struct context *self, void *fake_stack)
{
    if (__sanitizer_finish_switch_fiber != NULL) {
        __sanitizer_finish_switch_fiber(fake_stack, &self->switched_from->bottom,
                                        &self->switched_from->size);
    }
}

static void start(struct context *self)
{
    announce_arrival(self, NULL);
    self->entry(self);
    abort();
}

#ifdef FIBER_UCONTEXT

/* makecontext passes only ints. */
static void start_from_halves(unsigned high, unsigned low)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    start((struct context *)(uintptr_t)((uint64_t)high << 32 | low));
}

static void prepare(struct context *context, char *bottom, char *top)
{
    uint64_t address = (uintptr_t)context;
    getcontext(&context->registers);
    context->registers.uc_stack = (stack_t){.ss_sp = bottom, .ss_size = (size_t)(top - bottom)};
    context->registers.uc_link = NULL;
    makecontext(&context->registers, (void (*)(void))start_from_halves, 2,
                (unsigned)(address >> 32), (unsigned)address);
}

static ALWAYS_INLINE void jump(struct context *from, struct context *to)
{
    /* The signal mask belongs to the thread, but swapcontext would restore an old one. */
    pthread_sigmask(SIG_SETMASK, NULL, &to->registers.uc_sigmask);
    swapcontext(&from->registers, &to->registers);
}

size_t context_depth(const struct context *context, const char *top)
{
    (void)context, (void)top;
    return 0;
}

#else

/* Both are in context_jump.S. */
void fiber_context_jump(void **from, void *to);
void fiber_context_boot(void);

/* What fiber_context_jump pops, lowest address first. */
struct first_frame {
    struct context *argument;
    void (*function)(struct context *);
#ifdef __x86_64__
    void *other_registers[4];
    void (*return_address)(void);
#else
    void *other_registers[9];
    void (*return_address)(void);
    double float_registers[8];
#endif
};

static void prepare(struct context *context, const char *bottom, char *top)
{
    (void)bottom;
    struct first_frame *frame = (struct first_frame *)(top - (uintptr_t)top % 16) - 1;
    *frame = (struct first_frame){
        .argument = context,
        .function = start,
        .return_address = fiber_context_boot,
    };
    context->stack_pointer = frame;
}

static ALWAYS_INLINE void jump(struct context *from, struct context *to)
{
    fiber_context_jump(&from->stack_pointer, to->stack_pointer);
}

size_t context_depth(const struct context *context, const char *top)
{
    return (size_t)(top - (const char *)context->stack_pointer);
}

#endif

void context_create(struct context *context, char *bottom, char *top,
                    void (*entry)(struct context *))
{
    exceptions_look_for_runtime();
    context->entry = entry;
    context->valgrind_id = VALGRIND_STACK_REGISTER(bottom, top);
    context->bottom = bottom;
    context->size = (size_t)(top - bottom);
#ifdef FIBER_TSAN
    context->tsan_fiber = __tsan_create_fiber(0);
#endif
    prepare(context, bottom, top);
}

void context_destroy(struct context *context)
{
    VALGRIND_STACK_DEREGISTER(context->valgrind_id);
    if (__asan_unpoison_memory_region != NULL)
        __asan_unpoison_memory_region(context->bottom, context->size);
#ifdef FIBER_TSAN
    __tsan_destroy_fiber(context->tsan_fiber);
#endif
}

static OUT_OF_LINE void switch_and_announce(struct context *from, struct context *to)
{
    void *fake_stack = NULL;
    announce_switch(from, to, &fake_stack);
    jump(from, to);
    announce_arrival(from, fake_stack);
}

/* Every switch leaves the thread's state empty, which is what a new stack needs to find. */
static OUT_OF_LINE void switch_with_exceptions(struct context *from, struct context *to)
{
    struct exception_state *state = exceptions_getter();
    struct exception_state own = *state;
    *state = (struct exception_state){0};
    switch_and_announce(from, to);
    /* The host may have moved the Lua state to another thread meanwhile. */
    *exceptions_getter() = own;
}

void context_switch(struct context *from, struct context *to)
{
    if (unlikely(exceptions_are_possible()))
        switch_with_exceptions(from, to);
    else if (unlikely(IS_THREAD_SANITIZED || __sanitizer_start_switch_fiber != NULL))
        switch_and_announce(from, to);
    else
        jump(from, to);
}

void context_leave(struct context *from, struct context *to)
{
    announce_switch(from, to, NULL);
    jump(from, to);
    abort();
}
