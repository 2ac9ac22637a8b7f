#include "stack/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/memory.h"

enum {
    STACKS_PER_SLAB = 8,
    /* Large C frames jump over a guard of one page. */
    GUARD_SIZE = 64 * 1024,
    /* Tops are staggered, or the hot frames of all fibers would compete for the same cache sets.
     * The range is small enough for a parked fiber to fit in one page. */
    STAGGER_COUNT = 24,
    /* gdb's gcore leaves out a mapping that has a guard region. So this many slabs of the process
     * have guards that are mappings of their own, which only large numbers run out of. */
    PLAIN_SLABS = 64,
};

#define ALL_FREE ((UINT32_C(1) << STACKS_PER_SLAB) - 1)
#define USUAL_SIZE ((size_t)8 << 20)
#define LARGEST_SIZE ((size_t)256 << 20)

static atomic_size_t slab_count;

struct stack_slab {
    struct list in_pool;
    char *memory;
    size_t stack_size;
    size_t guard_size;
    /* One bit for each stack. */
    uint32_t free;
    uint32_t guarded;
    bool tries_guard_regions;
};

size_t stack_round_size(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

static size_t slab_stride(const struct stack_slab *slab)
{
    return slab->guard_size + slab->stack_size;
}

static bool slab_can_give(const struct stack_pool *pool, const struct stack_slab *slab)
{
    return slab->free != 0 && slab->stack_size == pool->stack_size;
}

static struct stack_slab *slab_new(struct stack_pool *pool)
{
    struct stack_slab *slab = malloc(sizeof(*slab));
    if (slab == NULL) {
        pool->failure = "out of memory";
        return NULL;
    }
    *slab = (struct stack_slab){.stack_size = pool->stack_size, .free = ALL_FREE};
    /* The odd page spreads the tops over the sets of the TLB. */
    slab->guard_size = stack_round_size(GUARD_SIZE + 1);
    size_t size = slab_stride(slab) * STACKS_PER_SLAB;
    slab->memory = os_map_stacks(size);
    if (slab->memory == NULL) {
        pool->failure = "out of memory or address space (see ulimit -v and vm.max_map_count)";
        free(slab);
        return NULL;
    }
    slab->tries_guard_regions = slab_count++ >= PLAIN_SLABS;
    list_prepend(&pool->slabs, &slab->in_pool);
    return slab;
}

static void slab_delete(struct stack_slab *slab)
{
    list_remove(&slab->in_pool);
    slab_count--;
    munmap(slab->memory, slab_stride(slab) * STACKS_PER_SLAB);
    free(slab);
}

static void slab_reorder(struct stack_pool *pool, struct stack_slab *slab)
{
    list_remove(&slab->in_pool);
    if (slab_can_give(pool, slab))
        list_prepend(&pool->slabs, &slab->in_pool);
    else
        list_append(&pool->slabs, &slab->in_pool);
}

static bool install_guard(const struct stack_slab *slab, char *guard)
{
    return (slab->tries_guard_regions && os_install_guard_region(guard, slab->guard_size)) ||
           mprotect(guard, slab->guard_size, PROT_NONE) == 0;
}

size_t stack_default_size(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    bool is_raised = limit.rlim_cur > (rlim_t)USUAL_SIZE && limit.rlim_cur <= (rlim_t)LARGEST_SIZE;
    return stack_round_size(is_raised ? (size_t)limit.rlim_cur : USUAL_SIZE);
}

void stack_pool_create(struct stack_pool *pool, size_t stack_size)
{
    list_create(&pool->slabs);
    stack_pool_resize(pool, stack_size);
}

void stack_pool_destroy(struct stack_pool *pool, const struct stack *spared)
{
    for (struct list *link = pool->slabs.next, *next; link != &pool->slabs; link = next) {
        struct stack_slab *slab = container_of(link, struct stack_slab, in_pool);
        next = link->next;
        if (spared == NULL || slab != spared->slab)
            slab_delete(slab);
    }
}

void stack_pool_resize(struct stack_pool *pool, size_t stack_size)
{
    pool->stack_size = stack_round_size(stack_size);
}

bool stack_acquire(struct stack_pool *pool, struct stack *stack)
{
    struct stack_slab *slab = container_of(pool->slabs.next, struct stack_slab, in_pool);
    if (list_is_empty(&pool->slabs) || !slab_can_give(pool, slab))
        slab = slab_new(pool);
    if (slab == NULL)
        return false;

    size_t index = (size_t)__builtin_ctz(slab->free);
    uint32_t bit = UINT32_C(1) << index;
    char *guard = slab->memory + index * slab_stride(slab);
    if (!(slab->guarded & bit) && !install_guard(slab, guard)) {
        pool->failure = "the limit on memory mappings is reached: raise vm.max_map_count, or use "
                        "Linux 6.13 or later";
        return false;
    }
    slab->guarded |= bit;
    slab->free &= ~bit;
    slab_reorder(pool, slab);

    stack->slab = slab;
    stack->bottom = guard + slab->guard_size;
    size_t stagger = pool->acquired_count++ * 7 % STAGGER_COUNT * CACHE_LINE;
    stack->top = stack->bottom + slab->stack_size - stagger;
    return true;
}

void stack_release(struct stack_pool *pool, struct stack stack)
{
    struct stack_slab *slab = stack.slab;
    slab->free |= UINT32_C(1) << ((size_t)(stack.bottom - slab->memory) / slab_stride(slab));
    if (slab->free == ALL_FREE) {
        slab_delete(slab);
        return;
    }
    stack_trim(&stack, 0);
    slab_reorder(pool, slab);
}

void stack_trim(const struct stack *stack, size_t kept)
{
    os_discard_pages(stack->bottom, stack_size(stack) - stack_round_size(kept));
}

size_t stack_size(const struct stack *stack)
{
    return stack->slab->stack_size;
}
