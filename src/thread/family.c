#include "thread/family.h"

#include <pthread.h>
#include <stdlib.h>

struct family {
    pthread_mutex_t lock;
    /* The oldest first. */
    struct list members;
    size_t awake_count;
    unsigned fork_count;
    struct family_member founder;
    struct loop_part founders_part;
};

static struct family_member *member_at(struct list *link)
{
    return container_of(link, struct family_member, in_family);
}

/* The next three need the lock. */

/* Whoever wakes a member sets its flag before it parks itself, so no news is on its way unseen. */
static bool has_any_news(const struct family *family)
{
    list_each (link, &family->members) {
        if (member_at(link)->has_news != NULL && *member_at(link)->has_news)
            return true;
    }
    return false;
}

/* For when all are parked. */
static struct family_member *find_who_is_told(struct family *family)
{
    for (struct list *link = family->members.prev; link != &family->members; link = link->prev) {
        if (member_at(link)->is_ending && member_at(link)->loop != NULL)
            return member_at(link);
    }
    return &family->founder;
}

/* Returns whether `member` is now to be told of a deadlock. Any other is woken to find that out. */
static bool fall_asleep(struct family *family, const struct family_member *member)
{
    if (--family->awake_count > 0 || has_any_news(family))
        return false;
    struct family_member *told = find_who_is_told(family);
    if (told != member && told->loop != NULL)
        loop_alert(told->loop);
    return told == member;
}

static bool park(struct family_member *member, const atomic_bool *has_news, struct loop *loop)
{
    pthread_mutex_lock(&member->family->lock);
    member->has_news = has_news;
    member->loop = loop;
    bool is_deadlocked = fall_asleep(member->family, member);
    pthread_mutex_unlock(&member->family->lock);
    if (is_deadlocked)
        family_unpark(member);
    return !is_deadlocked;
}

void family_park(struct family_member *member, const atomic_bool *has_news)
{
    park(member, has_news, NULL);
}

void family_unpark(struct family_member *member)
{
    pthread_mutex_lock(&member->family->lock);
    member->has_news = NULL;
    member->loop = NULL;
    member->family->awake_count++;
    pthread_mutex_unlock(&member->family->lock);
}

static bool park_loop(struct loop *loop)
{
    return park(container_of(loop->peers, struct family_member, peers), &loop->is_alerted, loop);
}

static void unpark_loop(struct loop *loop)
{
    family_unpark(container_of(loop->peers, struct family_member, peers));
}

void family_join(struct family_member *member, const struct family_member *relative)
{
    struct family *family = relative->family;
    pthread_mutex_lock(&family->lock);
    *member = (struct family_member){{park_loop, unpark_loop}, .family = family};
    list_append(&family->members, &member->in_family);
    family->awake_count++;
    pthread_mutex_unlock(&family->lock);
}

void family_leave(struct family_member *member)
{
    struct family *family = member->family;
    pthread_mutex_lock(&family->lock);
    list_remove(&member->in_family);
    fall_asleep(family, NULL);
    bool was_last = list_is_empty(&family->members);
    pthread_mutex_unlock(&family->lock);
    if (was_last) {
        pthread_mutex_destroy(&family->lock);
        free(family);
    }
}

static void on_founders_end(struct loop_part *part)
{
    struct family *family = container_of(part, struct family, founders_part);
    /* After a fork, a thread that is not there may have the lock. */
    if (family->fork_count == loop_fork_count)
        family_leave(&family->founder);
}

struct family_member *family_member_of(struct loop *loop)
{
    if (loop->peers == NULL) {
        struct family *family = malloc(sizeof(*family));
        if (family == NULL)
            return NULL;
        *family = (struct family){.lock = PTHREAD_MUTEX_INITIALIZER,
                                  .founder.family = family,
                                  .founders_part.on_destroy = on_founders_end};
        family->fork_count = loop_fork_count;
        if (loop->ev == NULL)
            loop->fork_count = loop_fork_count;
        list_create(&family->members);
        family_join(&family->founder, &family->founder);
        loop_add_part(loop, &family->founders_part);
        loop->peers = &family->founder.peers;
    }
    return container_of(loop->peers, struct family_member, peers);
}

bool family_is_quiet(const struct family_member *member)
{
    pthread_mutex_lock(&member->family->lock);
    bool is_quiet = member->family->awake_count == 1 && !has_any_news(member->family);
    pthread_mutex_unlock(&member->family->lock);
    return is_quiet;
}

void family_visit(const struct family_member *member, void (*visit)(struct scheduler *, void *),
                  void *data)
{
    struct family *family = member->family;
    pthread_mutex_lock(&family->lock);
    list_each (link, &family->members) {
        if (member == &family->founder && member_at(link)->loop != NULL)
            visit(member_at(link)->loop->scheduler, data);
    }
    pthread_mutex_unlock(&family->lock);
}
