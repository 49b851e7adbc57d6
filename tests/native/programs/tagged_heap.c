/* Android puts a tag in the top byte of what `malloc` gives, which makes addresses negative. Link with `--wrap`. */
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>

#define TAG (0xb4ULL << 56)

void *__real_malloc(size_t), __real_free(void *);

__attribute__((constructor)) static void allow_tags(void) { prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0); }

void *__wrap_malloc(size_t bytes) {
    void *block = __real_malloc(bytes);
    return block ? (void *)((uintptr_t)block | TAG) : NULL;
}

void __wrap_free(void *block) { __real_free((void *)((uintptr_t)block & ~TAG)); }
